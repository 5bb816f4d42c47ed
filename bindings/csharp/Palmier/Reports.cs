#nullable enable
using System;
using System.Collections.Generic;

namespace Palmier
{
    /// <summary>What has come of <see cref="WorldOptions.Upnp"/>.</summary>
    public enum MappingState
    {
        /// <summary>It was not asked for.</summary>
        Off,
        /// <summary>The router has not answered yet.</summary>
        Asking,
        /// <summary>Others can reach this peer.</summary>
        Forwarded,
        /// <summary>There is no mapping. The peer keeps asking.</summary>
        Failed,
    }

    /// <summary>The router's last word, with the outer address or the reason for a failure.</summary>
    public sealed record PortMapping(MappingState State, string Text);

    /// <summary>
    /// A named value in a group, which is null once it is deleted. A provisional one may be old, or be overruled.
    /// </summary>
    public sealed record StoredObject(
        string Name, byte[]? Value, ulong Version, bool Provisional, PeerId? Author, bool Owned);

    /// <summary>The object behind something that was placed, with the version of the state that is seen.</summary>
    public sealed record PlacedObject(string Group, string Name, ulong Version);

    /// <summary>What was read. The value is null if the object is absent, and a provisional one may be old.</summary>
    public sealed record Reading(byte[]? Value, ulong Version, bool Provisional, PeerId? Author);

    /// <summary>An object's new version. A provisional write may yet end in <see cref="World.Conflicted"/>.</summary>
    public sealed record Written(ulong Version, bool Provisional);

    /// <summary>The new versions of a transaction's objects, in the order of its writes.</summary>
    public sealed record Committed(IReadOnlyList<ulong> Versions, bool Provisional);

    /// <summary>Some of a group's objects in the order of their names, and whether more follow.</summary>
    public sealed record Page(IReadOnlyList<StoredObject> Objects, bool More, bool Provisional);

    /// <summary>
    /// A write of this peer's has lost to the winner. What is lost is null for a delete, or if it is truncated.
    /// </summary>
    public sealed record Conflict(string Group, StoredObject Winner, byte[]? Lost, bool Truncated);

    /// <summary>The entity of a key, and whether this request has created it.</summary>
    public sealed record Spawned(Entity Entity, bool Created, bool Provisional);

    /// <summary>An answer. It is provisional if a merge may undo its effect.</summary>
    public sealed record Answer<T>(T Value, bool Provisional);

    /// <summary>A file that others can fetch by its hash.</summary>
    public sealed record SharedFile(string Hash, ulong Size);

    /// <summary>How many of a file's bytes have been fetched.</summary>
    public sealed record FileProgress(string Hash, ulong Done, ulong Size);

    /// <summary>An entity in a zone. An observer that nobody sees has an empty name.</summary>
    public sealed record ZoneMember(Entity Entity, PeerId Owner, string Zone, string Name);

    /// <summary>An event that was raised, at a time of <see cref="World.Clock"/>. Its topic reads its data.</summary>
    public sealed record Occurrence(
        string Topic, PeerId From, byte[] Data, TimeSpan Time, IReadOnlyList<string> Zones, IReadOnlyList<Shape> Area, Layer Layer);

    /// <summary>
    /// A reliable message to a peer, an entity or a group is given up. If it is refused, no game has got it.
    /// </summary>
    public sealed record UndeliveredMessage(PeerId To, Entity? Entity, string? Group, byte[] Data, bool Refused);

    /// <summary>
    /// A peer's unconfirmed writes and the groups that nobody has taken from it. It is the last if the world has ended
    /// with it.
    /// </summary>
    public sealed record UnsavedWork(int Writes, int Groups, bool Last)
    {
        /// <summary>Whether anything may be lost. A world that simply ends with its last peer is no loss.</summary>
        public bool IsLoss => Writes > 0 || !Last;

        internal string Message => $"this peer has left with {Writes} writes unconfirmed and {Groups} groups not handed over";
    }

    /// <summary>Something to answer or refuse within two minutes. It has no entity if the peer itself is asked.</summary>
    public sealed record Request(Entity? Entity, PeerId From, string Question, byte[] Data)
    {
        internal ulong Number { get; init; }
    }
}
