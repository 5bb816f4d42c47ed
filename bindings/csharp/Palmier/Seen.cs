#nullable enable
using System;

namespace Palmier
{
    /// <summary>An entity at one moment. Its <see cref="Protocol{T}"/> reads its state.</summary>
    public struct Seen
    {
        internal RawBody Body;
        internal Facts Facts;
        private ArraySegment<double> values;

        /// <summary>Which entity it is.</summary>
        public readonly Entity Entity => Body.Entity;
        /// <summary>The peer that moves it.</summary>
        public readonly PeerId Owner => Body.Owner;
        /// <summary>Its name, which is unique on that peer.</summary>
        public readonly string Name => Facts.Name;
        /// <summary>The name of its protocol.</summary>
        public readonly string Protocol => Facts.Protocol;
        /// <summary>Where it is.</summary>
        public readonly Vector Position => Body.Position;
        /// <summary>Its velocity in metres a second.</summary>
        public readonly Vector Velocity => Body.Velocity;
        /// <summary>How it is turned.</summary>
        public readonly Rotation Orientation => Body.Orientation;
        /// <summary>The layer that it is in.</summary>
        public readonly Layer Layer => Body.Layer;
        /// <summary>The entity that it is attached to.</summary>
        public readonly Entity? Parent => Body.Parent.OrNull();
        /// <summary>Its radius in metres.</summary>
        public readonly double Size => Body.Size;
        /// <summary>The bits that an interest can ask for.</summary>
        public readonly ulong Attributes => Body.Attributes;
        /// <summary>The object that it stands for, if it was placed.</summary>
        public readonly PlacedObject? Object => Facts.Object;
        /// <summary>Its state as MessagePack, which must not be changed. It is null if the entity is coarse.</summary>
        public readonly byte[]? State => Facts.State;
        /// <summary>Whether only its rough position is known.</summary>
        public readonly bool IsCoarse => Facts.State == null;
        /// <summary>
        /// What <see cref="World.SetValues"/> has set. A view and <see cref="World.Moved"/> use this memory again.
        /// </summary>
        public readonly ArraySegment<double> Values => values.Array == null ? new(Array.Empty<double>()) : values;

        internal unsafe void Fill(RawSeen* raw, Facts facts, double[] buffer, int offset)
        {
            Body = raw->Body;
            if (Facts != facts) Facts = facts;
            int count = (int)raw->ValueCount;
            for (int i = 0; i < count; i++) buffer[offset + i] = raw->Values[i];
            if (count > 0 || values.Count > 0) values = new(buffer, offset, count);
        }
    }
}
