#nullable enable
using System;
using System.Collections.Generic;
using System.Linq;

namespace Palmier
{
    /// <summary>Carries over the fields that a later version of the game has added to a value.</summary>
    internal static class Graft
    {
        /// <summary>Adds to a tree what the old data has and the type lacks, if the type can read that data.</summary>
        public static void Onto(object? tree, byte[] data, Type type)
        {
            object? old, known;
            try
            {
                old = Reader.Read(data);
                known = Mapper.ToTree(Mapper.FromTree(old, type), 0);
            }
            catch (PalmierException)
            {
                return;
            }
            Onto(tree, old, known);
        }

        private static void Onto(object? tree, object? old, object? known)
        {
            if (tree is Map map && old is Map oldMap && known is Map knownMap)
            {
                var (written, read) = (Index(map), Index(knownMap));
                foreach (var entry in oldMap)
                {
                    string key = Key(entry.Key);
                    bool isRead = read.TryGetValue(key, out object? part);
                    bool isWritten = written.TryGetValue(key, out object? place);
                    if (isRead && isWritten) Onto(place, entry.Value, part);
                    if (isRead || isWritten) continue;
                    map.Add(entry);
                    written[key] = null;
                }
            }
            else if (tree is object?[] items && old is object?[] oldItems && known is object?[] knownItems
                && oldItems.Length == knownItems.Length)
            {
                int?[] origins = Origins(knownItems, items);
                for (int i = 0; i < items.Length; i++)
                {
                    if (origins[i] is int from) Onto(items[i], oldItems[from], knownItems[from]);
                }
            }
        }

        /// <summary>
        /// Which old item each new one was: an equal one or, in a list that has kept its length, the one in its place.
        /// </summary>
        private static int?[] Origins(object?[] old, object?[] items)
        {
            var unused = Enumerable.Range(0, old.Length).GroupBy(i => Key(old[i]))
                .ToDictionary(same => same.Key, same => new Queue<int>(same));
            int?[] origins = items
                .Select(item => unused.TryGetValue(Key(item), out var same) && same.Count > 0 ? same.Dequeue() : (int?)null)
                .ToArray();
            if (old.Length != items.Length) return origins;
            foreach (int i in unused.Values.SelectMany(same => same)) origins[i] ??= i;
            return origins;
        }

        private static Dictionary<string, object?> Index(Map map)
        {
            var index = new Dictionary<string, object?>();
            foreach (var (key, value) in map) index[Key(key)] = value;
            return index;
        }

        private static string Key(object? tree) => Convert.ToBase64String(Writer.Write(tree));
    }
}
