#nullable enable
using System;
using System.Collections.Generic;
using System.Runtime.InteropServices;
using System.Text;
using System.Threading;

namespace Palmier
{
    /// <summary>A world's lock, and the native copies of the arguments of the call that holds it.</summary>
    internal sealed unsafe class Call : IDisposable
    {
        private static readonly UTF8Encoding Utf8 = new(false, throwOnInvalidBytes: true);
        private readonly List<IntPtr> blocks = new();

        public Call Enter()
        {
            Monitor.Enter(this);
            return this;
        }

        public void Dispose()
        {
            foreach (var block in blocks) Marshal.FreeHGlobal(block);
            blocks.Clear();
            Monitor.Exit(this);
        }

        public T* Array<T>(int count) where T : unmanaged
        {
            var block = Marshal.AllocHGlobal(checked(Math.Max(1, count) * sizeof(T)));
            blocks.Add(block);
            return (T*)block;
        }

        /// <summary>Null stays null, which the library refuses where it needs a text.</summary>
        public byte* Text(string? text)
        {
            if (text == null) return null;
            if (text.IndexOf('\0') >= 0)
            {
                throw new PalmierException(ErrorKind.Argument, "a name or a path must not hold a zero character");
            }
            return SizedText(text).Data;
        }

        /// <summary>It may hold a zero character.</summary>
        public RawText SizedText(string? text)
        {
            if (text == null) return default;
            int size = Utf8.GetByteCount(text);
            byte* copy = Array<byte>(size + 1);
            fixed (char* characters = text) Utf8.GetBytes(characters, text.Length, copy, size);
            copy[size] = 0;
            return new RawText { Data = copy, Size = (nuint)size };
        }

        public RawBytes Bytes(byte[] bytes)
        {
            byte* copy = Array<byte>((bytes ?? throw new ArgumentNullException(nameof(bytes))).Length);
            Marshal.Copy(bytes, 0, (IntPtr)copy, bytes.Length);
            return new RawBytes { Data = copy, Size = (nuint)bytes.Length };
        }
    }
}
