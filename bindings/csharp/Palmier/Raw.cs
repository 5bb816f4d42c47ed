#nullable enable
using System;
using System.Runtime.InteropServices;
using System.Text;

namespace Palmier
{
    // The structs of palmier.h, field by field. A C bool is a byte here, which keeps them blittable.
#pragma warning disable CS0649 // The library fills them.

    internal unsafe struct RawBytes
    {
        public byte* Data;
        public nuint Size;

        public readonly byte[]? ToArray()
        {
            if (Data == null) return null;
            var copy = new byte[(int)Size];
            Marshal.Copy((IntPtr)Data, copy, 0, copy.Length);
            return copy;
        }

        public readonly bool Holds(byte[]? bytes)
        {
            if (bytes == null || Data == null) return bytes == null && Data == null;
            if (bytes.Length != (int)Size) return false;
            fixed (byte* other = bytes)
            {
                int at = 0;
                for (; at + 8 <= bytes.Length && Unaligned; at += 8)
                {
                    if (*(ulong*)(Data + at) != *(ulong*)(other + at)) return false;
                }
                for (; at < bytes.Length; at++)
                {
                    if (Data[at] != other[at]) return false;
                }
            }
            return true;
        }

        /// <summary>Whether a word can be read from any address, which 32-bit ARM does not allow.</summary>
        private static bool Unaligned => sizeof(IntPtr) == 8;
    }

    internal unsafe struct RawText
    {
        public byte* Data;
        public nuint Size;

        public readonly RawBytes Bytes => new() { Data = Data, Size = Size };

        public override readonly string ToString() => Size == 0 ? "" : Encoding.UTF8.GetString(Data, (int)Size);
    }

    internal unsafe struct RawOptions
    {
        public byte* Name, Bootstrap, Listen, External, Secret, DataDir, Identity, Profile, Settings, PlaysWith;
        public uint Version;
        public byte Lan, Upnp, KeepAll;
    }

    internal struct RawMapping
    {
        public MappingState State;
        public RawText Text;
    }

    internal struct RawInterest
    {
        public double Radius;
        public Vector Reach;
        public double Smallest;
        public ulong With, Without;
        public uint Nearest;
        public byte Coarse;
    }

    internal unsafe struct RawSpawn
    {
        public byte* Protocol, Name;
        public RawBytes State;
        public Vector Position;
        public RawInterest Sees;
        public double Size, Speed;
        public ulong Attributes;
        public Layer Layer;
        public byte Persistent, Migrating;
    }

    internal struct RawPlaced
    {
        public RawText Group, Name;
        public ulong Version;
    }

    /// <summary>The first fields of PalmierSeen, which hold no pointer and are copied as one.</summary>
    internal struct RawBody
    {
        public Entity Entity;
        public PeerId Owner;
        public Vector Position, Velocity;
        public Rotation Orientation;
        public Layer Layer;
        public Entity Parent;
        public double Size;
        public ulong Attributes;
    }

    internal unsafe struct RawSeen
    {
        public RawBody Body;
        public RawText Name, Protocol;
        public RawBytes State;
        public double* Values;
        public nuint ValueCount;
        public RawPlaced* Object;
    }

    internal unsafe struct RawView
    {
        public RawSeen* Entities;
        public nuint Count;
    }

    internal struct RawShape
    {
        public Vector From, To;
        public double Radius;
        public ShapeKind Kind;
    }

    internal unsafe struct RawRaise
    {
        public byte* Topic;
        public RawBytes Data;
        public Entity By;
        public IntPtr* Zones;
        public nuint ZoneCount;
        public RawShape* Area;
        public nuint AreaCount;
        public Layer Layer;
        public ulong DeadlineMs;
        public byte Everywhere;
    }

    internal struct RawObject
    {
        public RawText Name;
        public RawBytes Value;
        public ulong Version;
        public PeerId Author;
        public byte Provisional, Owned;

        public readonly StoredObject Copy() =>
            new(Name.ToString(), Value.ToArray(), Version, Provisional != 0, Author.OrNull(), Owned != 0);
    }

    internal unsafe struct RawWrite
    {
        public byte* Object;
        public RawBytes Value;
        public ulong Expect, ExpiresMs;
        public byte Claim, Remove, Owned;
    }

    internal unsafe struct RawPlace
    {
        public byte* Protocol, Group, Object;
        public RawBytes State;
        public Vector Position;
        public double Size;
        public ulong Attributes;
        public Layer Layer;
        public ulong Expect, ExpiresMs;
        public byte Claim, Owned;
    }

    internal struct RawMember
    {
        public Entity Entity;
        public PeerId Owner;
        public RawText Zone, Name;
    }

    internal unsafe struct RawEvent
    {
        public RawKind Kind;
        public ErrorKind Status;
        public uint Outcome;
        public byte Provisional, More, Created, Refused;
        public ulong Ticket;
        public Entity Entity;
        public Listener Listener;
        public ulong Request;
        public Layer Layer;
        public PeerId Peer;
        public ulong Version, Time, Done, Size;
        public RawText Name, Text;
        public RawBytes Data;
        public RawSeen* Seen;
        public RawObject* Objects;
        public ulong* Versions;
        public RawMember* Members;
        public nuint Count;
        public RawText* Zones;
        public nuint ZoneCount;
        public RawShape* Area;
        public nuint AreaCount, Write, Writes, Groups;
        public byte Last, Truncated;

        public readonly byte[] Payload => Data.ToArray() ?? Array.Empty<byte>();

        public static TCopy[] Copy<TRaw, TCopy>(TRaw* items, nuint count, Func<TRaw, TCopy> copy) where TRaw : unmanaged
        {
            var copies = new TCopy[(int)count];
            for (int i = 0; i < copies.Length; i++) copies[i] = copy(items[i]);
            return copies;
        }
    }

    internal enum RawKind
    {
        Other, Joined, Waiting, Offline, Online, Refused, Unsaved, Stopped, Done, Entered, Moved, Changed, Left,
        Heard, Unheard, Missed, Told, Asked, Requested, Adopted, Yielded, Detached, SaveFailed, Progress, Routed,
        Direct, Undelivered, Message, Gap, Arrived, Departed, Object, Conflict,
    }
}
