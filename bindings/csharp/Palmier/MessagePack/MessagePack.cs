#nullable enable
using System;

namespace Palmier
{
    /// <summary>
    /// Turns a game's types into MessagePack and back, as Rust and Python do. A class or struct is a map of its public
    /// fields and auto-properties, whose names are in snake case: <c>MaxHealth</c> is <c>max_health</c>.
    /// <c>[DataMember(Name = ...)]</c> gives another name, and <c>[IgnoreDataMember]</c> leaves one out.
    /// </summary>
    public static class MessagePack
    {
        /// <summary>The deepest nesting that any peer reads.</summary>
        internal const int MaxDepth = 64;

        /// <summary>
        /// Encodes a value. If it replaces <paramref name="over"/>, the fields of that which its type lacks are kept.
        /// </summary>
        public static byte[] Encode<T>(T value, byte[]? over = null)
        {
            byte[] data = Writer.Write(Mapper.ToTree(value, 0));
            // A subclass writes its own fields, so those are known too.
            if (over == null || Known(over, value?.GetType() ?? typeof(T)) is not { } known) return data;
            using var call = new Call().Enter();
            Native.Check(Native.palmier_keep_unknown_fields(
                call.Bytes(over), call.Bytes(known), call.Bytes(data), out var kept));
            return kept.ToArray()!;
        }

        /// <summary>What a type knows of some data, or null if it cannot read that.</summary>
        private static byte[]? Known(byte[] data, Type type)
        {
            try
            {
                return Writer.Write(Mapper.ToTree(Mapper.FromTree(Reader.Read(data), type), 0));
            }
            catch (PalmierException)
            {
                return null;
            }
        }

        /// <summary>
        /// Decodes a value, or throws a <see cref="PalmierException"/>. Missing fields keep their defaults, and so does
        /// one of a reference type that is nil. Nil as the whole fits only <see cref="Nullable{T}"/> and <see cref="object"/>.
        /// </summary>
        public static T Decode<T>(byte[] data)
        {
            object? tree = Reader.Read(data);
            if (tree == null && !Mapper.TakesNil(typeof(T))) throw PalmierException.BadData($"nil cannot be read as {typeof(T)}");
            return (T)Mapper.FromTree(tree, typeof(T))!;
        }

        /// <summary>The same, or false if the data does not fit.</summary>
        public static bool TryDecode<T>(byte[] data, out T value)
        {
            try
            {
                value = Decode<T>(data);
                return true;
            }
            catch (PalmierException)
            {
                value = default!;
                return false;
            }
        }
    }

    /// <summary>Marks a type that travels as MessagePack, so that Unity's linker keeps all its fields.</summary>
    [AttributeUsage(AttributeTargets.Class | AttributeTargets.Struct | AttributeTargets.Enum)]
    public sealed class SharedStateAttribute : Attribute
    {
    }
}
