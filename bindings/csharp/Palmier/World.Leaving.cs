#nullable enable
using System;
using System.Threading;
using System.Threading.Tasks;
using static Palmier.Native;

namespace Palmier
{
    public sealed unsafe partial class World
    {
        private readonly object closing = new();
        private bool disposed;
        private UnsavedWork? loss;

        internal bool ExitsOnSignal { get; }

        internal bool IsClosingOnThisThread => Monitor.IsEntered(closing);

        internal Call? CallOfThisThread => Monitor.IsEntered(calls) ? calls : null;

        /// <summary>
        /// Leaves gracefully without blocking. Go on polling until the task ends, and then dispose of the world. The
        /// task fails with <see cref="ErrorKind.Unsaved"/> if anything may be lost.
        /// </summary>
        public Task LeaveAsync()
        {
            Check(palmier_leave(handle));
            return stopped.Task.ContinueWith(_ =>
            {
                if (loss != null) throw new PalmierException(ErrorKind.Unsaved, loss.Message);
            }, default, TaskContinuationOptions.ExecuteSynchronously, TaskScheduler.Default);
        }

        /// <summary>Stops without a word to anyone, as a crash would.</summary>
        public void Halt() => Check(palmier_halt(handle));

        /// <summary>
        /// Leaves gracefully, which blocks for a few round trips and for 30 s at most. It then ends all tasks, and raises
        /// <see cref="Unsaved"/> if there is cause, but no other event. A call on a second thread waits for the first.
        /// </summary>
        public void Dispose()
        {
            lock (closing)
            {
                if (disposed) return;
                disposed = true;
                try
                {
                    // A conflict that is taken before the stop counts as seen, and would not come again.
                    Check(palmier_leave_and_wait(handle));
                    while (Has(palmier_poll(handle, 0, out var raw)))
                    {
                        if (raw.Kind is RawKind.Done or RawKind.Unsaved) Dispatch(raw);
                    }
                }
                finally
                {
                    // Its status would only repeat the event.
                    palmier_close(handle);
                    OpenWorlds.Remove(this);
                    EndTasks();
                }
            }
        }

        internal void WaitIfClosing()
        {
            Monitor.Enter(closing);
            Monitor.Exit(closing);
        }

        private void Report(UnsavedWork work)
        {
            if (work.IsLoss) loss = work;
            if (Unsaved is { } handlers) handlers(work);
            else if (work.IsLoss) Console.Error.WriteLine($"Palmier: {work.Message}");
        }
    }
}
