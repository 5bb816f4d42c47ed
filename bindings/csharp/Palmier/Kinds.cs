#nullable enable
using System;

namespace Palmier
{
    /// <summary>How observers expect an entity to go on between its updates.</summary>
    public enum Prediction
    {
        /// <summary>Straight on, at its last velocity.</summary>
        Linear,
        /// <summary>Not at all, for things that move in steps.</summary>
        Hold,
        /// <summary>On a parabola, for things that turn or fall.</summary>
        Fitted,
    }

    /// <summary>A kind of entity, whose state is a <typeparamref name="T"/>. Peers know it by its name.</summary>
    public sealed record Protocol<T>(string Name, Prediction Prediction = Prediction.Linear)
    {
        /// <summary>
        /// Reads an entity's state. That fails for another protocol, a coarse entity and a state that does not fit.
        /// A state is decoded once, and the same object is given until it changes.
        /// </summary>
        public bool TryGetState(in Seen seen, out T state)
        {
            state = default!;
            return seen.Protocol == Name && !seen.IsCoarse && seen.Facts.Decode(out state) == null;
        }

        /// <summary>The same, or a <see cref="PalmierException"/> that says why there is none.</summary>
        public T State(in Seen seen)
        {
            if (seen.Protocol != Name) throw PalmierException.BadData($"the entity is not of the protocol {Name}");
            if (seen.IsCoarse) throw PalmierException.BadData("the entity is seen coarsely");
            return seen.Facts.Decode(out T state) is string fault ? throw PalmierException.BadData(fault) : state;
        }
    }

    /// <summary>A kind of event, whose data is a <typeparamref name="T"/>.</summary>
    public sealed record Topic<T>(string Name)
    {
        /// <summary>Reads an event's data. That fails for another topic, and for data that does not fit.</summary>
        public bool TryRead(Occurrence occurrence, out T data)
        {
            data = default!;
            return occurrence.Topic == Name && MessagePack.TryDecode(occurrence.Data, out data);
        }
    }

    /// <summary>A kind of request that counts once. Its asker waits for 15 s, unless it has a timeout.</summary>
    public sealed record Question<TData, TAnswer>(string Name, TimeSpan? Timeout = null)
    {
        internal uint TimeoutMs => (uint)Math.Min(Native.Milliseconds(Timeout), uint.MaxValue);

        /// <summary>Reads a request's data. That fails for another question, and for data that does not fit.</summary>
        public bool TryRead(Request request, out TData data)
        {
            data = default!;
            return request.Question == Name && MessagePack.TryDecode(request.Data, out data);
        }
    }
}
