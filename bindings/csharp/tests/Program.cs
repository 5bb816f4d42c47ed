using System;
using System.Collections.Generic;
using System.Linq;
using System.Reflection;
using System.Threading;
using Palmier;

/// <summary>Runs every public method of the test classes. With the argument "found", it hosts "meadow".</summary>
internal static class Program
{
    private static int Main(string[] args)
    {
        if (args.Contains("found")) return Found();
        if (args.Length == 2) return ExitTests.Play(args[0], args[1]);
        if (args.Length > 0) throw new ArgumentException("usage: Tests [found | ADDRESSES END]");
        int failures = 0;
        var tests = new[] { typeof(HeaderTests), typeof(MessagePackTests), typeof(WorldTests), typeof(ExitTests) }
            .SelectMany(type => type.GetMethods(BindingFlags.Public | BindingFlags.Static | BindingFlags.DeclaredOnly));
        foreach (var test in tests)
        {
            using var watchdog = new Timer(_ => Environment.FailFast($"{test.Name} hangs"), null, 120_000, Timeout.Infinite);
            try
            {
                test.Invoke(null, null);
                Console.WriteLine($"ok {test.Name}");
            }
            catch (TargetInvocationException error)
            {
                Console.WriteLine($"FAILED {test.Name}: {error.InnerException}");
                failures++;
            }
        }
        return failures;
    }

    private static int Found()
    {
        using var world = new World("meadow", new() { Listen = "127.0.0.1:0" });
        world.Spawn(new Protocol<string>("player"), "Bob", "welcome", new Vector(3, 0, 0));
        Console.WriteLine(world.Addresses);
        while (true) world.Poll(TimeSpan.FromSeconds(1));
    }
}

internal static class Assert
{
    public static void Equal<T>(T expected, T actual)
    {
        if (!EqualityComparer<T>.Default.Equals(expected, actual)) throw new Exception($"expected {expected}, not {actual}");
    }

    public static T Throws<T>(Action action) where T : Exception
    {
        try
        {
            action();
        }
        catch (T error)
        {
            return error;
        }
        throw new Exception($"expected a {typeof(T).Name}");
    }

    public static void Fails(ErrorKind kind, Action action) => Equal(kind, Throws<PalmierException>(action).Kind);
}
