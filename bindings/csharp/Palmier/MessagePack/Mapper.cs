#nullable enable
using System;
using System.Collections;
using System.Collections.Generic;
using System.Linq;
using System.Runtime.Serialization;

namespace Palmier
{
    /// <summary>
    /// Goes between a game's values and a <see cref="Reader"/>'s tree, by reflection that needs no generated code.
    /// </summary>
    internal static class Mapper
    {
        public static object? ToTree(object? value, int depth)
        {
            switch (value)
            {
                case null or bool or float or double or string or byte[] or Extension: return value;
                case sbyte or byte or short or ushort or int or uint or long: return Convert.ToInt64(value);
                case ulong number: return Reader.Natural(number);
                case char character: return character.ToString();
                case Entity entity: return Reader.Natural(entity.Bits);
                case Layer layer: return Reader.Natural(layer.Bits);
                case PeerId peer: return peer.ToString();
                case Enum variant:
                    var type = variant.GetType();
                    string? name = type.IsDefined(typeof(FlagsAttribute), false) ? null : Enum.GetName(type, variant);
                    return name ?? ToTree(Convert.ChangeType(variant, Enum.GetUnderlyingType(type)), depth);
            }
            if (depth++ >= MessagePack.MaxDepth)
            {
                throw PalmierException.BadData($"the value nests over {MessagePack.MaxDepth} deep, or holds itself");
            }
            var map = new Map();
            switch (value)
            {
                case IDictionary entries:
                    foreach (DictionaryEntry entry in entries)
                    {
                        map.Add((ToTree(entry.Key, depth), ToTree(entry.Value, depth)));
                    }
                    return map;
                case IList items and not Array { Rank: > 1 }:
                    return items.Cast<object?>().Select(item => ToTree(item, depth)).ToArray();
                case IEnumerable:
                    throw new NotSupportedException($"{value.GetType()} cannot travel: use an array, a list or a dictionary");
                default:
                    foreach (var member in Members.Of(value.GetType()))
                    {
                        map.Add((member.Key, ToTree(member.Value.GetValue(value), depth)));
                    }
                    return map;
            }
        }

        /// <summary>Whether a type says that it may be nil. That of a string or a class is not known at run time.</summary>
        public static bool TakesNil(Type type) => type == typeof(object) || Nullable.GetUnderlyingType(type) != null;

        public static object? FromTree(object? tree, Type type)
        {
            var inner = Nullable.GetUnderlyingType(type);
            if (tree == null) return type.IsValueType && inner == null ? throw Unfit(type) : null;
            type = inner ?? type;
            if (type == typeof(object)) type = tree is Map ? typeof(Dictionary<object, object>) : tree.GetType();
            return tree switch
            {
                object?[] items => FromItems(items, type),
                Map map => FromMap(map, type),
                _ when type == tree.GetType() => tree,
                long or ulong or float or double => FromNumber(tree, type),
                string name when type.IsEnum && Enum.IsDefined(type, name) => Enum.Parse(type, name),
                string { Length: 1 } text when type == typeof(char) => text[0],
                string { Length: 32 } text when type == typeof(PeerId) && text.All(Uri.IsHexDigit) => PeerId.Parse(text),
                _ => throw Unfit(type),
            };
        }

        private static PalmierException Unfit(Type type) => PalmierException.BadData($"it cannot be read as {type}");

        private static object FromNumber(object number, Type type)
        {
            if (type == typeof(Entity)) return new Entity((ulong)FromNumber(number, typeof(ulong)));
            if (type == typeof(Layer)) return new Layer((ulong)FromNumber(number, typeof(ulong)));
            if (type.IsEnum) return Enum.ToObject(type, FromNumber(number, Enum.GetUnderlyingType(type)));
            var first = number is long or ulong ? TypeCode.SByte : TypeCode.Single;
            if (Type.GetTypeCode(type) < first || Type.GetTypeCode(type) > TypeCode.Double) throw Unfit(type);
            try
            {
                return Convert.ChangeType(number, type);
            }
            catch (OverflowException)
            {
                throw PalmierException.BadData($"{number} is out of the range of {type}");
            }
        }

        private static object FromItems(object?[] items, Type type)
        {
            if (type.IsArray && type.GetArrayRank() == 1)
            {
                var array = Array.CreateInstance(type.GetElementType()!, items.Length);
                for (int i = 0; i < items.Length; i++) array.SetValue(FromTree(items[i], type.GetElementType()!), i);
                return array;
            }
            if (!type.IsGenericType || type.GetGenericTypeDefinition() != typeof(List<>)) throw Unfit(type);
            var list = (IList)Activator.CreateInstance(type)!;
            foreach (object? item in items) list.Add(FromTree(item, type.GenericTypeArguments[0]));
            return list;
        }

        private static object FromMap(Map map, Type type)
        {
            if (type.IsGenericType && type.GetGenericTypeDefinition() == typeof(Dictionary<,>))
            {
                var (entries, types) = ((IDictionary)Activator.CreateInstance(type)!, type.GenericTypeArguments);
                foreach (var (key, value) in map)
                {
                    entries[FromTree(key, types[0]) ?? throw Unfit(type)] = FromTree(value, types[1]);
                }
                return entries;
            }
            bool isPlain = Type.GetTypeCode(type) != TypeCode.Object || type == typeof(Entity) || type == typeof(Layer)
                || type == typeof(PeerId);
            if (isPlain || typeof(IEnumerable).IsAssignableFrom(type)) throw Unfit(type);
            var members = Members.Of(type);
            bool hasDefault = type.IsValueType || type.GetConstructor(Type.EmptyTypes) != null;
            object result = hasDefault ? Activator.CreateInstance(type)! : FormatterServices.GetUninitializedObject(type);
            foreach (var (key, value) in map)
            {
                if (key is string name && members.TryGetValue(name, out var field))
                {
                    object? read = FromTree(value, field.FieldType);
                    if (read != null || TakesNil(field.FieldType)) field.SetValue(result, read);
                }
            }
            return result;
        }
    }
}
