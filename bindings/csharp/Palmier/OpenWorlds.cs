#nullable enable
using System;
using System.Collections.Generic;
using System.Linq;
using System.Threading;

namespace Palmier
{
    /// <summary>Closes the worlds that are still open when the program ends or Unity reloads its scripts.</summary>
    internal static class OpenWorlds
    {
        /// <summary>A little more than leaving can take.</summary>
        private static readonly TimeSpan Patience = TimeSpan.FromSeconds(35);
        private static readonly List<World> Worlds = new();
        private static IDisposable? exit, signals;
        private static volatile Thread? exiting;

        public static void Add(World world)
        {
            lock (Worlds)
            {
                Worlds.Add(world);
                if (Worlds.Count == 1) AppDomain.CurrentDomain.ProcessExit += WaitForClosing;
                exit ??= new ExitHook(Exit, CloseAll);
                if (world.ExitsOnSignal) signals ??= new Signals();
            }
        }

        /// <summary>A handler that stayed would keep Godot from unloading this assembly.</summary>
        public static void Remove(World world)
        {
            lock (Worlds)
            {
                Worlds.Remove(world);
                if (!Worlds.Any(it => it.ExitsOnSignal)) End(ref signals);
                if (Worlds.Count > 0) return;
                End(ref exit);
                AppDomain.CurrentDomain.ProcessExit -= WaitForClosing;
            }
        }

        /// <summary>
        /// The game's threads run on while the program ends, and their calls fail since the worlds are closing. An
        /// exception would abort the program before they have left, so such a thread waits for the end.
        /// </summary>
        public static void PauseIfExiting()
        {
            if (exiting == null || exiting == Thread.CurrentThread) return;
            var all = All();
            if (all.Any(it => it.IsClosingOnThisThread)) return;
            // Closing needs the lock of a call, which this kind of waiting gives up.
            if (all.Select(it => it.CallOfThisThread).FirstOrDefault(it => it != null) is { } call) Monitor.Wait(call, Patience);
            else Thread.Sleep(Patience);
        }

        private static void End(ref IDisposable? hook)
        {
            hook?.Dispose();
            hook = null;
        }

        private static World[] All()
        {
            lock (Worlds) return Worlds.ToArray();
        }

        /// <summary>After this event Mono aborts the pool's threads, of which one may be disposing of a world.</summary>
        private static void WaitForClosing(object? sender, EventArgs arguments)
        {
            foreach (var world in All()) world.WaitIfClosing();
        }

        private static void Exit()
        {
            exiting = Thread.CurrentThread;
            CloseAll();
        }

        private static void CloseAll()
        {
            foreach (var world in All()) world.Dispose();
        }
    }
}
