#nullable enable
using System;
using System.Reflection;

namespace Palmier
{
    /// <summary>
    /// Acts when the domain unloads, and at the program's end after all of the game's own
    /// <see cref="AppDomain.ProcessExit"/> handlers, which may want to save.
    /// </summary>
    internal sealed class ExitHook : IDisposable
    {
        // .NET Standard 2.0 does not declare it.
        private static readonly Type? Context = Type.GetType("System.Runtime.Loader.AssemblyLoadContext, System.Runtime.Loader");
        private static readonly object? Default = Context?.GetProperty("Default")?.GetValue(null);
        private static readonly EventInfo? Unloading = Context?.GetEvent("Unloading");
        private readonly Action exit;
        private readonly EventHandler unload;
        private readonly Delegate? queueUp;

        public ExitHook(Action exit, Action unload)
        {
            (this.exit, this.unload) = (exit, (_, _) => unload());
            AppDomain.CurrentDomain.DomainUnload += this.unload;
            if (Unloading == null) return;
            // .NET raises this just before ProcessExit, so a handler that is added then is the last.
            queueUp = Delegate.CreateDelegate(Unloading.EventHandlerType!, this, new Action<object>(QueueUp).Method);
            Unloading.AddEventHandler(Default, queueUp);
            GC.SuppressFinalize(this);
        }

        /// <summary>Mono has no such event, but unlike .NET it runs finalizers after ProcessExit.</summary>
        ~ExitHook() => exit();

        public void Dispose()
        {
            AppDomain.CurrentDomain.DomainUnload -= unload;
            Unloading?.RemoveEventHandler(Default, queueUp);
            GC.SuppressFinalize(this);
        }

        private void QueueUp(object context) => AppDomain.CurrentDomain.ProcessExit += (_, _) => exit();
    }
}
