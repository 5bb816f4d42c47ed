#nullable enable
using System;
using System.Collections.Generic;

namespace Palmier
{
    /// <summary>Describes a peer before it starts. In a list of addresses, spaces or commas part them.</summary>
    public sealed class WorldOptions
    {
        /// <summary>Addresses or an invitation to join through. Without any, this peer founds the world.</summary>
        public string? Bootstrap { get; set; }

        /// <summary>Addresses to listen on. Without any, a founder takes port 4000 and a joiner any port.</summary>
        public string? Listen { get; set; }

        /// <summary>Addresses at which others can reach this peer, such as a forwarded port.</summary>
        public string? External { get; set; }

        /// <summary>Makes the world private to those who know this.</summary>
        public string? Secret { get; set; }

        /// <summary>A folder that keeps the peer's identity, the peers that it knows and its objects.</summary>
        public string? DataFolder { get; set; }

        /// <summary>The player's key, from <see cref="World.Identity"/>.</summary>
        public string? Identity { get; set; }

        /// <summary>"fast", "lean" or "paper". All peers of a world need the same one.</summary>
        public string? Profile { get; set; }

        /// <summary>Settings by name, such as "upload" and "2mbit". They override other options.</summary>
        public Dictionary<string, string> Settings { get; set; } = new();

        /// <summary>The version of the game. Unless it is 0, the game plays only with that one by default.</summary>
        public uint Version { get; set; }

        /// <summary>The versions that it plays with, as in "2..", "2..=4" or "any".</summary>
        public string? PlaysWith { get; set; }

        /// <summary>Finds the peers of the LAN, with no bootstrap address.</summary>
        public bool Lan { get; set; }

        /// <summary>Asks the router to forward the port, by UPnP, NAT-PMP or PCP.</summary>
        public bool Upnp { get; set; }

        /// <summary>Makes this an always-on host, whose data folder keeps every group.</summary>
        public bool KeepAll { get; set; }

        /// <summary>
        /// Has Ctrl-C and SIGTERM end the program as <see cref="Environment.Exit"/> does, so that this peer leaves
        /// gracefully. A <see cref="Console.CancelKeyPress"/> handler may cancel that. Turn it off if the program handles
        /// signals in another way, as the generic host does. It needs .NET 6.
        /// </summary>
        public bool ExitOnSignal { get; set; } = true;
    }

    /// <summary>What an observer wants to see. A number stands for the sphere with that radius.</summary>
    public sealed class Interest
    {
        /// <summary>Everything within this many metres.</summary>
        public double Radius { get; set; }

        /// <summary>In place of a radius: a box along the axes, which reaches this far each way.</summary>
        public Vector Reach { get; set; }

        /// <summary>Only entities of at least this size.</summary>
        public double Smallest { get; set; }

        /// <summary>Only those whose attributes have all of these bits.</summary>
        public ulong With { get; set; }

        /// <summary>Only those whose attributes have none of these bits.</summary>
        public ulong Without { get; set; }

        /// <summary>At most this many, the nearest. 0 is no limit.</summary>
        public uint Nearest { get; set; }

        /// <summary>Only rough positions, without state, as a map needs them.</summary>
        public bool Coarse { get; set; }

        /// <summary>Everything within this many metres.</summary>
        public static implicit operator Interest(double radius) => new() { Radius = radius };

        internal RawInterest ToRaw() =>
            new()
            {
                Radius = Radius,
                Reach = Reach,
                Smallest = Smallest,
                With = With,
                Without = Without,
                Nearest = Nearest,
                Coarse = Native.Flag(Coarse)
            };
    }

    /// <summary>Describes a new entity.</summary>
    public sealed class SpawnOptions
    {
        /// <summary>What it sees.</summary>
        public Interest? Sees { get; set; }

        /// <summary>Its radius in metres. It is noticed from that much further away.</summary>
        public double Size { get; set; }

        /// <summary>Bits that an interest can ask for, such as one for each team.</summary>
        public ulong Attributes { get; set; }

        /// <summary>The layer that it is in.</summary>
        public Layer Layer { get; set; }

        /// <summary>Its usual top speed in metres a second.</summary>
        public double Speed { get; set; } = 2;

        /// <summary>It outlives its owner: a peer that sees it gets <see cref="World.Adopted"/>.</summary>
        public bool Persistent { get; set; }

        /// <summary>It is persistent, and moves by itself to a near player who has few.</summary>
        public bool Migrating { get; set; }
    }

    /// <summary>Describes a write of an object with a position.</summary>
    public sealed class PlaceOptions
    {
        /// <summary>Its radius in metres. It is noticed from that much further away.</summary>
        public double Size { get; set; }

        /// <summary>Bits that an interest can ask for, such as one for each team.</summary>
        public ulong Attributes { get; set; }

        /// <summary>The layer that it is in.</summary>
        public Layer Layer { get; set; }

        /// <summary>Writes only if the object is at this version. A new object is at 0.</summary>
        public ulong? Expect { get; set; }

        /// <summary>Has it deleted after this long, unless it is written again before.</summary>
        public TimeSpan? ExpiresIn { get; set; }

        /// <summary>Has a new object take no other peer's writes.</summary>
        public bool Owned { get; set; }

        /// <summary>The state that it replaces, whose fields are kept if the type lacks them.</summary>
        public byte[]? Over { get; set; }
    }

    /// <summary>Whom an event is for. It needs an entity, a zone or an area, or to be for everywhere.</summary>
    public sealed class Scope
    {
        /// <summary>Raises it in the zones and the layer of this entity of this peer's.</summary>
        public Entity? By { get; set; }

        /// <summary>Aims it at these zones, and at those within them.</summary>
        public List<string> Zones { get; set; } = new();

        /// <summary>It reaches only the listeners whose interest meets one of these.</summary>
        public List<Shape> Area { get; set; } = new();

        /// <summary>The layer of its area, unless that is the one of its entity.</summary>
        public Layer Layer { get; set; }

        /// <summary>Aims it at the whole world.</summary>
        public bool Everywhere { get; set; }

        /// <summary>Has it dropped wherever it is still on its way after this long.</summary>
        public TimeSpan? Deadline { get; set; }
    }

    /// <summary>One write of a transaction. A null value deletes, and an expected version makes it a claim.</summary>
    public sealed record Write(
        string Name, byte[]? Value, ulong? Expect = null, TimeSpan? ExpiresIn = null, bool Owned = false);
}
