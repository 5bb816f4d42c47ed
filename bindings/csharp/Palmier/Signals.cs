#nullable enable
using System;
using System.Collections.Generic;
using System.Reflection;
using System.Threading;

namespace Palmier
{
    /// <summary>
    /// Turns Ctrl-C and SIGTERM into an orderly exit, unless the game cancels them. By themselves they end the program
    /// without <see cref="AppDomain.ProcessExit"/>.
    /// </summary>
    internal sealed class Signals : IDisposable
    {
        private const int Interrupted = 130, Terminated = 143;
        // .NET Standard 2.0 does not declare it, and Mono does not have it.
        private static readonly MethodInfo? Create =
            Type.GetType("System.Runtime.InteropServices.PosixSignalRegistration, System.Runtime.InteropServices")
                ?.GetMethod("Create");
        private readonly List<IDisposable> registrations = new();
        private bool listens, keyWasHandled;
        private int exits;

        public Signals()
        {
            if (Create == null) return;
            try
            {
                Console.CancelKeyPress += NoteKey;
                listens = true;
                Register("SIGINT", OnInterrupt);
                Register("SIGTERM", context => ExitUnless(IsCancelled(context), Terminated));
            }
            catch (Exception error) when (error.GetBaseException() is PlatformNotSupportedException)
            {
                // Phones have no signals.
            }
        }

        public void Dispose()
        {
            foreach (var registration in registrations) registration.Dispose();
            if (listens) Console.CancelKeyPress -= NoteKey;
        }

        private static bool IsCancelled(object context) => context.GetType().GetProperty("Cancel")?.GetValue(context) is true;

        private void Register(string name, Action<object> handler)
        {
            object signal = Enum.Parse(Create!.GetParameters()[0].ParameterType, name);
            registrations.Add((IDisposable)Create.Invoke(null, new[] { signal, handler })!);
        }

        private void NoteKey(object? sender, ConsoleCancelEventArgs key) =>
            keyWasHandled = key.SpecialKey == ConsoleSpecialKey.ControlC;

        /// <summary>The game's handlers of the key go first. Some versions of .NET run them before this, and some after.</summary>
        private void OnInterrupt(object context)
        {
            if (keyWasHandled) AfterHandlers(IsCancelled(context));
            else Console.CancelKeyPress += AfterKey;
        }

        private void AfterKey(object? sender, ConsoleCancelEventArgs key)
        {
            Console.CancelKeyPress -= AfterKey;
            AfterHandlers(key.Cancel);
        }

        private void AfterHandlers(bool cancelled)
        {
            keyWasHandled = false;
            ExitUnless(cancelled, Interrupted);
        }

        /// <summary>A second signal takes its usual course, for a user who will not wait.</summary>
        private void ExitUnless(bool cancelled, int code)
        {
            if (!cancelled && Interlocked.Increment(ref exits) == 1) Environment.Exit(code);
        }
    }
}
