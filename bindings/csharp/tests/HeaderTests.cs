using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Reflection;
using System.Text.RegularExpressions;
using Palmier;
using static Assert;

/// <summary>The package repeats the declarations of palmier.h, and no compiler compares the two.</summary>
internal static class HeaderTests
{
    private const BindingFlags Hidden = BindingFlags.Static | BindingFlags.NonPublic;
    private static readonly Assembly Package = typeof(World).Assembly;
    private static readonly string Header =
        Regex.Replace(File.ReadAllText(Path.Combine(AppContext.BaseDirectory, "palmier.h")), "//.*", "");

    private static string Plain(IEnumerable<string> names) => string.Join(" ", names).Replace("_", "").ToLowerInvariant();

    private static string Declared(string block, string name) =>
        Plain(Regex.Matches(Regex.Match(Header, block, RegexOptions.Singleline).Groups[1].Value, name)
            .Cast<Match>().Select(it => it.Groups[1].Value));

    private static IEnumerable<string> Fields(Type type) =>
        type.GetFields().SelectMany(it => it.Name == "Body" ? Fields(it.FieldType) : new[] { it.Name });

    public static void StructsHaveTheSameFields()
    {
        var raw = Package.GetTypes().Where(it => it.Name.StartsWith("Raw") && !it.IsEnum && it.Name != "RawBody").ToList();
        Equal(true, raw.Count > 10);
        foreach (var type in raw)
        {
            Equal(Declared($@"struct Palmier{type.Name.Substring(3)} {{(.*?)}}", @"(\w+);"), Plain(Fields(type)));
        }
    }

    public static void EnumsHaveTheSameValues()
    {
        static string Names(string type) => Plain(Enum.GetNames(Package.GetType($"Palmier.{type}")));
        Equal(Declared(@"enum PalmierEventKind\b.*?{(.*?)}", @"PALMIER_EVENT_(\w+),"), Names("RawKind"));
        Equal(Declared(@"enum PalmierStatus\b.*?{(.*?)}", @"PALMIER_(?:ERROR_)?(\w+),"),
            Names("ErrorKind").Replace("none", "ok"));
    }

    public static void FunctionsTakeAsManyArguments()
    {
        var functions = Package.GetType("Palmier.Native").GetMethods(Hidden).Where(it =>
            it.Name.StartsWith("palmier_")).ToList();
        Equal(true, functions.Count > 50);
        foreach (var function in functions)
        {
            string arguments = Regex.Match(Header, $@"\b{function.Name}\(([^)]*)\);").Groups[1].Value;
            int count = arguments == "void" ? 0 : arguments.Split(',').Count(it => it != "");
            Equal((function.Name, count), (function.Name, function.GetParameters().Length));
        }
    }
}
