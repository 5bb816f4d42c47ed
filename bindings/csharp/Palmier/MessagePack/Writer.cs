#nullable enable
using System;
using System.Collections.Generic;
using System.Text;

namespace Palmier
{
    /// <summary>Writes a <see cref="Reader"/>'s tree in its shortest form.</summary>
    internal sealed class Writer
    {
        private readonly List<byte> data = new();

        public static byte[] Write(object? tree)
        {
            var writer = new Writer();
            writer.Value(tree);
            return writer.data.ToArray();
        }

        private void Value(object? tree)
        {
            switch (tree)
            {
                case null: data.Add(0xc0); break;
                case bool flag: data.Add(flag ? (byte)0xc3 : (byte)0xc2); break;
                case long small when small >= -32 && small < 128: data.Add((byte)small); break;
                case long number when number >= 0: Sized(0xcc, 0, (ulong)number); break;
                case long number:
                    int power = number >= sbyte.MinValue ? 0 : number >= short.MinValue ? 1 : number >= int.MinValue ? 2 : 3;
                    Number(0xd0 + power, 1 << power, (ulong)number);
                    break;
                case ulong number: Sized(0xcc, 0, number); break;
                case float number: Number(0xca, 4, BitConverter.ToUInt32(BitConverter.GetBytes(number), 0)); break;
                case double number: Number(0xcb, 8, (ulong)BitConverter.DoubleToInt64Bits(number)); break;
                case string text:
                    byte[] utf8 = Encoding.UTF8.GetBytes(text);
                    if (utf8.Length < 32) data.Add((byte)(0xa0 | utf8.Length));
                    else Sized(0xd9, 0, (ulong)utf8.Length);
                    data.AddRange(utf8);
                    break;
                case byte[] bytes:
                    Sized(0xc4, 0, (ulong)bytes.Length);
                    data.AddRange(bytes);
                    break;
                case object?[] items:
                    Count(0x90, 0xdc, items.Length);
                    foreach (object? item in items) Value(item);
                    break;
                case Map map:
                    Count(0x80, 0xde, map.Count);
                    foreach (var (key, value) in map)
                    {
                        Value(key);
                        Value(value);
                    }
                    break;
                default: data.AddRange(((Extension)tree).Encoded); break;
            }
        }

        private void Count(int small, int marker, int count)
        {
            if (count < 16) data.Add((byte)(small | count));
            else Sized(marker, 1, (ulong)count);
        }

        /// <summary>
        /// <paramref name="marker"/> takes 2^<paramref name="least"/> bytes, and each next one twice as many.
        /// </summary>
        private void Sized(int marker, int least, ulong number)
        {
            int power = number <= byte.MaxValue ? 0 : number <= ushort.MaxValue ? 1 : number <= uint.MaxValue ? 2 : 3;
            power = Math.Max(least, power);
            Number(marker + power - least, 1 << power, number);
        }

        private void Number(int marker, int size, ulong number)
        {
            data.Add((byte)marker);
            while (size-- > 0) data.Add((byte)(number >> (8 * size)));
        }
    }
}
