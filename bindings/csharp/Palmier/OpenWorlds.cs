#nullable enable
using System;
using System.Collections.Generic;
using System.Linq;

namespace Palmier
{
    /// <summary>Closes the worlds that are still open when the program ends or Unity reloads its scripts.</summary>
    internal static class OpenWorlds
    {
        private static readonly HashSet<ulong> Handles = new();

        public static void Add(ulong handle)
        {
            lock (Handles)
            {
                if (!Handles.Add(handle) || Handles.Count > 1) return;
                AppDomain.CurrentDomain.ProcessExit += CloseAll;
                AppDomain.CurrentDomain.DomainUnload += CloseAll;
            }
        }

        public static void Close(ulong handle)
        {
            lock (Handles)
            {
                if (!Handles.Remove(handle)) return;
                // A handler that stayed would keep Godot from unloading this assembly.
                if (Handles.Count == 0)
                {
                    AppDomain.CurrentDomain.ProcessExit -= CloseAll;
                    AppDomain.CurrentDomain.DomainUnload -= CloseAll;
                }
            }
            Native.Check(Native.palmier_close(handle));
        }

        private static void CloseAll(object? sender, EventArgs arguments)
        {
            ulong[] all;
            lock (Handles) all = Handles.ToArray();
            foreach (ulong handle in all) Close(handle);
        }
    }
}
