#nullable enable
using System;
using System.Collections.Generic;
using System.Text;

namespace Palmier
{
    /// <summary>A map in the order of its entries, whose keys may be of any kind.</summary>
    internal sealed class Map : List<(object? Key, object? Value)>
    {
    }

    /// <summary>A value of an extension type, as it was encoded.</summary>
    internal sealed record Extension(byte[] Encoded);

    /// <summary>
    /// Reads MessagePack into a tree of null, bool, long, ulong (only beyond long), float, double, string, byte[],
    /// object[], <see cref="Map"/> and <see cref="Extension"/>.
    /// </summary>
    internal sealed class Reader
    {
        private static readonly UTF8Encoding Utf8 = new(false, throwOnInvalidBytes: true);
        private readonly byte[] data;
        private int at;

        private Reader(byte[] data) => this.data = data ?? throw new ArgumentNullException(nameof(data));

        public static object? Read(byte[] data)
        {
            var reader = new Reader(data);
            object? tree = reader.Value(0);
            return reader.at == data.Length ? tree : throw Bad("bytes follow the value");
        }

        private static PalmierException Bad(string why) => PalmierException.BadData($"it is not MessagePack: {why}");

        private object? Value(int depth)
        {
            int start = at, marker = (int)Number(1);
            return marker switch
            {
                <= 0x7f or >= 0xe0 => (object)(long)(sbyte)marker,
                <= 0x8f => Entries((ulong)marker & 0xf, depth),
                <= 0x9f => Items((ulong)marker & 0xf, depth),
                <= 0xbf => Text((ulong)marker & 0x1f),
                0xc0 => null,
                0xc1 => throw Bad("0xc1 means nothing"),
                <= 0xc3 => marker == 0xc3,
                <= 0xc6 => From(Skip(Number(1 << (marker - 0xc4)))),
                <= 0xc9 => Extended(start, Number(1 << (marker - 0xc7))),
                0xca => BitConverter.ToSingle(BitConverter.GetBytes((uint)Number(4)), 0),
                0xcb => BitConverter.Int64BitsToDouble((long)Number(8)),
                <= 0xcf => Natural(Number(1 << (marker - 0xcc))),
                <= 0xd3 => Signed(1 << (marker - 0xd0)),
                <= 0xd8 => Extended(start, 1UL << (marker - 0xd4)),
                <= 0xdb => Text(Number(1 << (marker - 0xd9))),
                <= 0xdd => Items(Number(2 << (marker - 0xdc)), depth),
                _ => Entries(Number(2 << (marker - 0xde)), depth),
            };
        }

        public static object Natural(ulong number) => number <= long.MaxValue ? (object)(long)number : number;

        private long Signed(int size) => (long)Number(size) << (64 - 8 * size) >> (64 - 8 * size);

        /// <summary>Passes so many bytes, and returns where they began.</summary>
        private int Skip(ulong size)
        {
            if (size > (ulong)(data.Length - at)) throw Bad("it ends too soon");
            at += (int)size;
            return at - (int)size;
        }

        private ulong Number(int size)
        {
            ulong number = 0;
            for (int i = Skip((ulong)size); i < at; i++) number = number << 8 | data[i];
            return number;
        }

        private byte[] From(int start)
        {
            var bytes = new byte[at - start];
            Array.Copy(data, start, bytes, 0, bytes.Length);
            return bytes;
        }

        private Extension Extended(int start, ulong size)
        {
            Skip(size + 1);
            return new Extension(From(start));
        }

        private string Text(ulong size)
        {
            try
            {
                return Utf8.GetString(data, Skip(size), (int)size);
            }
            catch (DecoderFallbackException)
            {
                throw Bad("a string is not UTF-8");
            }
        }

        /// <summary>It grows as items come, so a count that is a lie allocates nothing.</summary>
        private object?[] Items(ulong count, int depth)
        {
            if (depth >= MessagePack.MaxDepth) throw Bad($"it nests over {MessagePack.MaxDepth} deep");
            var items = new List<object?>();
            while ((ulong)items.Count < count) items.Add(Value(depth + 1));
            return items.ToArray();
        }

        private Map Entries(ulong count, int depth)
        {
            var (items, map) = (Items(2 * count, depth), new Map());
            for (int i = 0; i < items.Length; i += 2) map.Add((items[i], items[i + 1]));
            return map;
        }
    }
}
