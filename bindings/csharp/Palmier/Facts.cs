#nullable enable
using System.Collections.Generic;
using System.Linq;

namespace Palmier
{
    /// <summary>What seldom changes of an entity, and costs an allocation to copy.</summary>
    internal sealed unsafe class Facts
    {
        public readonly string Name, Protocol;
        public readonly byte[]? State;
        public readonly PlacedObject? Object;
        public bool Used = true;
        private readonly byte[]? name, protocol;
        private object? decoded;

        public Facts(RawSeen* raw, Facts? before)
        {
            (name, protocol, Name, Protocol) = before != null && before.HasNames(raw)
                ? (before.name, before.protocol, before.Name, before.Protocol)
                : (raw->Name.Bytes.ToArray(), raw->Protocol.Bytes.ToArray(), raw->Name.ToString(), raw->Protocol.ToString());
            State = raw->State.ToArray();
            if (raw->Object != null)
            {
                Object = new(raw->Object->Group.ToString(), raw->Object->Name.ToString(), raw->Object->Version);
            }
        }

        public bool Fit(RawSeen* raw) =>
            raw->State.Holds(State) && HasNames(raw)
            && (raw->Object == null ? Object is null : raw->Object->Version == Object?.Version);

        /// <summary>Returns why the state does not fit, if it does not. That is remembered too.</summary>
        public string? Decode<T>(out T state)
        {
            if (decoded is not Decoded<T> result)
            {
                result = new Decoded<T>();
                try
                {
                    result.State = MessagePack.Decode<T>(State!);
                }
                catch (PalmierException fault)
                {
                    result.Fault = fault.Message;
                }
                decoded = result;
            }
            state = result.State;
            return result.Fault;
        }

        private bool HasNames(RawSeen* raw) => raw->Name.Bytes.Holds(name) && raw->Protocol.Bytes.Holds(protocol);

        private sealed class Decoded<T>
        {
            public T State = default!;
            public string? Fault;
        }
    }

    /// <summary>The facts of the entities that were seen lately.</summary>
    internal sealed unsafe class FactCache
    {
        private const int Slack = 1024;
        private readonly Dictionary<ulong, Facts> known = new();
        private int limit = Slack;

        public Facts Get(RawSeen* raw)
        {
            if (known.TryGetValue(raw->Body.Entity.Bits, out var facts) && facts.Fit(raw))
            {
                facts.Used = true;
                return facts;
            }
            if (known.Count >= limit) Sweep();
            return known[raw->Body.Entity.Bits] = new Facts(raw, facts);
        }

        /// <summary>Forgets those that were not used since the last time.</summary>
        private void Sweep()
        {
            foreach (var entry in known.ToArray())
            {
                if (!entry.Value.Used) known.Remove(entry.Key);
                entry.Value.Used = false;
            }
            limit = known.Count + known.Count / 2 + Slack;
        }
    }
}
