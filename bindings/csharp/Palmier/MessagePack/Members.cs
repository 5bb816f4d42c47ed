#nullable enable
using System;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Linq;
using System.Reflection;
using System.Runtime.Serialization;
using System.Text.RegularExpressions;

namespace Palmier
{
    /// <summary>The fields of a class or struct, by the names that they travel under.</summary>
    internal static class Members
    {
        private const BindingFlags Own = BindingFlags.Instance | BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.DeclaredOnly;
        private static readonly ConcurrentDictionary<Type, Dictionary<string, FieldInfo>> Known = new();

        public static Dictionary<string, FieldInfo> Of(Type type) => Known.GetOrAdd(type, Find);

        private static Dictionary<string, FieldInfo> Find(Type type)
        {
            var (members, hidden) = (new Dictionary<string, FieldInfo>(), false);
            foreach (var field in Fields(type))
            {
                var member = field.IsPublic ? field : (MemberInfo?)Property(field);
                hidden |= member == null;
                if (member == null || field.IsNotSerialized || member.IsDefined(typeof(IgnoreDataMemberAttribute))) continue;
                string name = member.GetCustomAttribute<DataMemberAttribute>()?.Name ?? SnakeCase(member.Name);
                if (members.ContainsKey(name))
                {
                    throw new NotSupportedException($"{type} has two members that travel as {name}");
                }
                members[name] = field;
            }
            // Such as DateTime or decimal, which would travel as an empty map.
            if (type.IsAbstract || type.IsPrimitive || (hidden && members.Count == 0))
            {
                throw new NotSupportedException($"{type} cannot travel: it is abstract, or has no public field or auto-property");
            }
            return members;
        }

        private static IEnumerable<FieldInfo> Fields(Type? type) =>
            type == null ? Enumerable.Empty<FieldInfo>() : Fields(type.BaseType).Concat(type.GetFields(Own));

        /// <summary>The public auto-property that a field is behind.</summary>
        private static PropertyInfo? Property(FieldInfo field)
        {
            var name = Regex.Match(field.Name, "^<(.+)>k__BackingField$");
            return name.Success ? field.DeclaringType!.GetProperty(name.Groups[1].Value, Own & ~BindingFlags.NonPublic)
                : null;
        }

        /// <summary>MaxHP and maxHp become max_hp, and HPBar becomes hp_bar.</summary>
        private static string SnakeCase(string name) =>
            Regex.Replace(name, @"(?<=[\p{Ll}\d])(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll})", "_").ToLowerInvariant();
    }
}
