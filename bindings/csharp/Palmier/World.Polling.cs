#nullable enable
using System;
using System.Threading.Tasks;
using static Palmier.Native;

namespace Palmier
{
    public sealed unsafe partial class World
    {
        private const int MaxValues = 64;
        private readonly double[] movedValues = new double[MaxValues];

        /// <summary>This peer is in the world.</summary>
        public event Action? Joined;
        /// <summary>A bootstrap address does not work yet, for this reason. The peer keeps trying.</summary>
        public event Action<string>? Waiting;
        /// <summary>This peer has lost all others, and plays on.</summary>
        public event Action? Offline;
        /// <summary>It has found one again.</summary>
        public event Action? Online;
        /// <summary>The world refuses this peer, for this reason. It stops.</summary>
        public event Action<string>? Refused;
        /// <summary>This peer has left without handing everything over. Without a handler, a loss goes to stderr.</summary>
        public event Action<UnsavedWork>? Unsaved;
        /// <summary>An entity has come into the view of an observer, which is the first argument.</summary>
        public event Action<Entity, Seen>? Entered;
        /// <summary>There is news of a visible entity's motion. Draw by <see cref="Visible"/>, and not by this.</summary>
        public event Action<Entity, Seen>? Moved;
        /// <summary>A visible entity's state, size or attributes have changed, or its state has become known.</summary>
        public event Action<Entity, Seen>? Changed;
        /// <summary>An entity is no longer in an observer's view.</summary>
        public event Action<Entity, Seen>? Left;
        /// <summary>This peer owns an entity and should move it, with the peer that has handed it over, if any.</summary>
        public event Action<Seen, PeerId?>? Adopted;
        /// <summary>A persistent entity is no longer this peer's.</summary>
        public event Action<Entity>? Yielded;
        /// <summary>The parent of one of this peer's entities is gone.</summary>
        public event Action<Entity>? Detached;
        /// <summary>A persistent entity cannot be saved. The peer keeps trying.</summary>
        public event Action<Entity, PalmierException>? SaveFailed;
        /// <summary>A peer wants an entity. Hand it over, or refuse.</summary>
        public event Action<Request>? Requested;
        /// <summary>This peer or one of its entities is asked something. Answer or refuse it.</summary>
        public event Action<Request>? Asked;
        /// <summary>An event has come for a listener of this entity.</summary>
        public event Action<Listener, Entity, Occurrence>? Heard;
        /// <summary>An event that this peer has raised is given up.</summary>
        public event Action<Occurrence>? Unheard;
        /// <summary>This peer may have missed events since this time of the shared clock.</summary>
        public event Action<TimeSpan>? Missed;
        /// <summary>A message has come in this group, from this peer.</summary>
        public event Action<string, PeerId, byte[]>? Message;
        /// <summary>Reliable messages in this group from this peer are missing at this point.</summary>
        public event Action<string, PeerId>? Gap;
        /// <summary>A peer has sent this one a message.</summary>
        public event Action<PeerId, byte[]>? Direct;
        /// <summary>A message has come for one of this peer's entities.</summary>
        public event Action<Entity, PeerId, byte[]>? Told;
        /// <summary>A message has come for a key that this peer owns, which is the first argument.</summary>
        public event Action<PeerId, PeerId, byte[]>? Routed;
        /// <summary>A reliable message is given up.</summary>
        public event Action<UndeliveredMessage>? Undelivered;
        /// <summary>A peer is in this region with this avatar.</summary>
        public event Action<string, PeerId, byte[]>? Arrived;
        /// <summary>A peer has left this region.</summary>
        public event Action<string, PeerId>? Departed;
        /// <summary>An object of this group has changed, or is new to this peer.</summary>
        public event Action<string, StoredObject>? ObjectChanged;
        /// <summary>A provisional write has lost to one from the other side of a partition.</summary>
        public event Action<Conflict>? Conflicted;
        /// <summary>More of a file has been fetched.</summary>
        public event Action<FileProgress>? Progress;
        /// <summary>This peer has stopped. No event follows.</summary>
        public event Action? Stopped;
        /// <summary>Something that has no event here has happened, such as a new module. The text describes it.</summary>
        public event Action<string>? Other;

        /// <summary>
        /// Raises the events that wait, and ends the tasks whose requests have ended. It waits up to this long for the
        /// first. If a handler throws, the later events stay for the next call.
        /// </summary>
        public void Poll(TimeSpan wait = default)
        {
            uint timeout = (uint)Math.Min(Math.Max(0, Math.Ceiling(wait.TotalMilliseconds)), uint.MaxValue);
            for (; !stopped.Task.IsCompleted; timeout = 0)
            {
                var status = palmier_poll(handle, timeout, out var raw);
                // Another thread may have stopped the world since the loop looked.
                if (status is ErrorKind.Handle or ErrorKind.Stopped || !Has(status)) return;
                Dispatch(raw);
            }
        }

        /// <summary>Polls until a task has ended, for a program that has no frames.</summary>
        public void Wait(Task task)
        {
            while (!task.IsCompleted && !stopped.Task.IsCompleted) Poll(TimeSpan.FromMilliseconds(20));
            if (task.IsFaulted || stopped.Task.IsCompleted) OpenWorlds.PauseIfExiting();
            task.GetAwaiter().GetResult();
        }

        /// <summary>The same for a task with a result.</summary>
        public T Wait<T>(Task<T> task)
        {
            Wait((Task)task);
            return task.Result;
        }

        /// <summary>Everything is copied before the game's code runs, since that may poll again.</summary>
        private void Dispatch(in RawEvent raw)
        {
            switch (raw.Kind)
            {
                case RawKind.Joined: Joined?.Invoke(); break;
                case RawKind.Waiting: Waiting?.Invoke(raw.Text.ToString()); break;
                case RawKind.Offline: Offline?.Invoke(); break;
                case RawKind.Online: Online?.Invoke(); break;
                case RawKind.Refused: Refused?.Invoke(raw.Text.ToString()); break;
                case RawKind.Unsaved: Report(new UnsavedWork((int)raw.Writes, (int)raw.Groups, raw.Last != 0)); break;
                case RawKind.Entered: Entered?.Invoke(raw.Entity, Copy(raw.Seen)); break;
                case RawKind.Moved: Moved?.Invoke(raw.Entity, Copy(raw.Seen, movedValues)); break;
                case RawKind.Changed: Changed?.Invoke(raw.Entity, Copy(raw.Seen)); break;
                case RawKind.Left: Left?.Invoke(raw.Entity, Copy(raw.Seen)); break;
                case RawKind.Adopted: Adopted?.Invoke(Copy(raw.Seen), raw.Peer.OrNull()); break;
                case RawKind.Yielded: Yielded?.Invoke(raw.Entity); break;
                case RawKind.Detached: Detached?.Invoke(raw.Entity); break;
                case RawKind.SaveFailed: SaveFailed?.Invoke(raw.Entity, PalmierException.Of(raw)); break;
                case RawKind.Requested: Requested?.Invoke(RequestOf(raw)); break;
                case RawKind.Asked: Asked?.Invoke(RequestOf(raw)); break;
                case RawKind.Heard: Heard?.Invoke(raw.Listener, raw.Entity, OccurrenceOf(raw)); break;
                case RawKind.Unheard: Unheard?.Invoke(OccurrenceOf(raw)); break;
                case RawKind.Missed: Missed?.Invoke(Time(raw.Time)); break;
                case RawKind.Message: Message?.Invoke(raw.Name.ToString(), raw.Peer, raw.Payload); break;
                case RawKind.Gap: Gap?.Invoke(raw.Name.ToString(), raw.Peer); break;
                case RawKind.Direct: Direct?.Invoke(raw.Peer, raw.Payload); break;
                case RawKind.Told: Told?.Invoke(raw.Entity, raw.Peer, raw.Payload); break;
                case RawKind.Routed: Routed?.Invoke(PeerId.Parse(raw.Name.ToString()), raw.Peer, raw.Payload); break;
                case RawKind.Undelivered: Undelivered?.Invoke(UndeliveredOf(raw)); break;
                case RawKind.Arrived: Arrived?.Invoke(raw.Name.ToString(), raw.Peer, raw.Payload); break;
                case RawKind.Departed: Departed?.Invoke(raw.Name.ToString(), raw.Peer); break;
                case RawKind.Object: ObjectChanged?.Invoke(raw.Name.ToString(), raw.Objects->Copy()); break;
                case RawKind.Conflict: Conflicted?.Invoke(ConflictOf(raw)); break;
                case RawKind.Progress: Progress?.Invoke(new FileProgress(raw.Name.ToString(), raw.Done, raw.Size)); break;
                case RawKind.Done:
                    IPending? request;
                    using (calls.Enter())
                    {
                        if (pending.TryGetValue(raw.Ticket, out request)) pending.Remove(raw.Ticket);
                    }
                    request?.End(raw);
                    break;
                case RawKind.Stopped:
                    EndTasks();
                    Stopped?.Invoke();
                    break;
                default: Other?.Invoke(raw.Text.ToString()); break;
            }
        }

        private static Request RequestOf(in RawEvent raw) =>
            new(raw.Entity.OrNull(), raw.Peer, raw.Name.ToString(), raw.Payload) { Number = raw.Request };

        private static Conflict ConflictOf(in RawEvent raw) =>
            new(raw.Name.ToString(), raw.Objects->Copy(), raw.Data.ToArray(), raw.Truncated != 0);

        private static UndeliveredMessage UndeliveredOf(in RawEvent raw) =>
            new(raw.Peer, raw.Entity.OrNull(), raw.Name.Size == 0 ? null : raw.Name.ToString(), raw.Payload,
                raw.Refused != 0);

        private static Occurrence OccurrenceOf(in RawEvent raw)
        {
            var zones = RawEvent.Copy(raw.Zones, raw.ZoneCount, zone => zone.ToString());
            var area = RawEvent.Copy(raw.Area, raw.AreaCount, it => new Shape(it.Kind, it.From, it.To, it.Radius));
            return new Occurrence(raw.Name.ToString(), raw.Peer, raw.Payload, Time(raw.Time), zones, area, raw.Layer);
        }
    }
}
