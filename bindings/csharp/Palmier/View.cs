#nullable enable
using System;
using System.Collections;
using System.Collections.Generic;

namespace Palmier
{
    /// <summary>A list of entities that is filled again and again, and allocates only to grow.</summary>
    public sealed class View : IReadOnlyList<Seen>
    {
        private Seen[] entities = Array.Empty<Seen>();
        private double[] values = Array.Empty<double>();

        /// <inheritdoc/>
        public int Count { get; private set; }

        /// <summary>One of them, without a copy.</summary>
        public ref readonly Seen this[int index] => ref entities[index < Count ? index : -1];

        Seen IReadOnlyList<Seen>.this[int index] => this[index];

        /// <summary>Lets <c>foreach</c> go through them without allocating.</summary>
        public Enumerator GetEnumerator() => new(this);

        IEnumerator<Seen> IEnumerable<Seen>.GetEnumerator()
        {
            for (int i = 0; i < Count; i++) yield return entities[i];
        }

        IEnumerator IEnumerable.GetEnumerator() => ((IEnumerable<Seen>)this).GetEnumerator();

        internal unsafe View Fill(RawView raw, FactCache cache)
        {
            int count = (int)raw.Count, used = 0;
            if (count > entities.Length) Array.Resize(ref entities, 2 * count);
            if (count < Count) Array.Clear(entities, count, Count - count);
            for (int i = 0; i < count; i++)
            {
                RawSeen* now = raw.Entities + i;
                ref Seen seen = ref entities[i];
                // Most entities are where they were in the list, which spares the search.
                var facts = seen.Facts;
                if (facts != null && seen.Entity == now->Body.Entity && facts.Fit(now)) facts.Used = true;
                else facts = cache.Get(now);
                int end = used + (int)now->ValueCount;
                if (end > values.Length) values = new double[2 * end];
                seen.Fill(now, facts, values, used);
                used = end;
            }
            Count = count;
            return this;
        }

        /// <summary>Goes through a view.</summary>
        public struct Enumerator
        {
            private readonly View view;
            private int index;

            internal Enumerator(View view) => (this.view, index) = (view, -1);

            /// <summary>The present entity.</summary>
            public readonly ref readonly Seen Current => ref view.entities[index];

            /// <summary>Goes to the next, if there is one.</summary>
            public bool MoveNext() => ++index < view.Count;
        }
    }
}
