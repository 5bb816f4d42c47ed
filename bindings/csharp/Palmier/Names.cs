#nullable enable
using System;
using System.Globalization;

namespace Palmier
{
    /// <summary>Names an entity, on every peer and through changes of owner. It can be a part of a state.</summary>
    public readonly struct Entity : IEquatable<Entity>
    {
        /// <summary>The number that it goes by in other languages.</summary>
        public readonly ulong Bits;

        /// <summary>The entity with this number.</summary>
        public Entity(ulong bits) => Bits = bits;

        internal Entity? OrNull() => Bits == 0 ? null : this;

        /// <inheritdoc/>
        public override string ToString() => Bits.ToString("x16");
        /// <inheritdoc/>
        public bool Equals(Entity other) => Bits == other.Bits;
        /// <inheritdoc/>
        public override bool Equals(object? other) => other is Entity it && Equals(it);
        /// <inheritdoc/>
        public override int GetHashCode() => Bits.GetHashCode();
        /// <summary>Whether they are the same.</summary>
        public static bool operator ==(Entity left, Entity right) => left.Equals(right);
        /// <summary>Whether they differ.</summary>
        public static bool operator !=(Entity left, Entity right) => !left.Equals(right);
    }

    /// <summary>Names a peer. As text it is 32 hex digits.</summary>
    public readonly struct PeerId : IEquatable<PeerId>
    {
        private readonly ulong high, low;

        private PeerId(ulong high, ulong low) => (this.high, this.low) = (high, low);

        /// <summary>Undoes <see cref="ToString"/>.</summary>
        public static PeerId Parse(string text) => text.Length == 32
            ? new(ulong.Parse(text.Substring(0, 16), NumberStyles.AllowHexSpecifier),
                ulong.Parse(text.Substring(16), NumberStyles.AllowHexSpecifier))
            : throw new FormatException("a peer's id must be 32 hex digits");

        internal PeerId? OrNull() => (high | low) == 0 ? null : this;

        /// <inheritdoc/>
        public override string ToString() => $"{high:x16}{low:x16}";
        /// <inheritdoc/>
        public bool Equals(PeerId other) => high == other.high && low == other.low;
        /// <inheritdoc/>
        public override bool Equals(object? other) => other is PeerId it && Equals(it);
        /// <inheritdoc/>
        public override int GetHashCode() => low.GetHashCode();
        /// <summary>Whether they are the same.</summary>
        public static bool operator ==(PeerId left, PeerId right) => left.Equals(right);
        /// <summary>Whether they differ.</summary>
        public static bool operator !=(PeerId left, PeerId right) => !left.Equals(right);
    }

    /// <summary>A space of its own, such as one party's dungeon. The default is the main one.</summary>
    public readonly struct Layer : IEquatable<Layer>
    {
        /// <summary>The number that it goes by, which is a hash of its name.</summary>
        public readonly ulong Bits;

        /// <summary>The layer with this number.</summary>
        public Layer(ulong bits) => Bits = bits;

        /// <summary>The layer with this name, which is the same on every peer.</summary>
        public static unsafe Layer Named(string name)
        {
            using var call = new Call().Enter();
            Native.Check(Native.palmier_layer(call.Text(name), out var layer));
            return layer;
        }

        /// <inheritdoc/>
        public bool Equals(Layer other) => Bits == other.Bits;
        /// <inheritdoc/>
        public override bool Equals(object? other) => other is Layer it && Equals(it);
        /// <inheritdoc/>
        public override int GetHashCode() => Bits.GetHashCode();
        /// <summary>Whether they are the same.</summary>
        public static bool operator ==(Layer left, Layer right) => left.Equals(right);
        /// <summary>Whether they differ.</summary>
        public static bool operator !=(Layer left, Layer right) => !left.Equals(right);
    }

    /// <summary>Names what <see cref="World.Listen"/> has started.</summary>
    public enum Listener : ulong
    {
    }

    /// <summary>How a message travels.</summary>
    public enum Delivery : ulong
    {
        /// <summary>It arrives once and in its sender's order, or its loss is reported.</summary>
        Reliable,
        /// <summary>It arrives at most once, in any order.</summary>
        Ordinary,
        /// <summary>
        /// The same, and a newer one replaces it where it waits. With <c>Latest + n</c>, only one of the same n does.
        /// </summary>
        Latest = 1UL << 32,
    }
}
