using System;
using System.Diagnostics;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;
using Palmier;
using static Assert;

/// <summary>Each starts this program again as a player that ends in some way, and sees whether it has left.</summary>
internal static class ExitTests
{
    private static readonly Protocol<int> Players = new("player");
    private static readonly bool IsMono = Type.GetType("Mono.Runtime") != null;
    private static readonly bool HasSignals = !IsMono && !RuntimeInformation.IsOSPlatform(OSPlatform.Windows);

    internal static int Play(string address, string end)
    {
        var world = new World("exits", new() { Listen = "127.0.0.1:0", Bootstrap = address });
        var me = world.Spawn(Players, "me", 1, default, new() { Sees = 50 });
        world.Wait(world.SubscribeAsync("joined"));
        AppDomain.CurrentDomain.ProcessExit += (_, _) =>
        {
            if (end != "dispose") Save();
        };
        bool quit = end is "return" or "dispose";
        if (end == "cancel") Console.CancelKeyPress += (_, key) => quit = key.Cancel = true;
        Console.WriteLine("ready");
        for (; !quit; world.Poll(TimeSpan.FromMilliseconds(1))) world.SetState(me, 2);
        if (end != "dispose") return 7;
        Save();
        Task.Run(world.Dispose);
        try
        {
            while (world.TryMoveTo(me, default)) Thread.Yield();
        }
        catch (ObjectDisposedException)
        {
            // It has left already.
        }
        return 7;

        // Only a peer that finishes leaving gets to say so.
        void Save() => world.PutAsync("saves", "me", new byte[1]).ContinueWith(it => Console.WriteLine(it.Status),
            TaskContinuationOptions.ExecuteSynchronously);
    }

    private static void Ends(string end, string signal, int code)
    {
        using var host = new World("exits", new() { Listen = "127.0.0.1:0" });
        string program = $"\"{typeof(ExitTests).Assembly.Location}\" \"{host.Addresses}\" {end}";
        using var player = Process.Start(new ProcessStartInfo(IsMono ? "mono" : "dotnet", program)
        {
            RedirectStandardOutput = true,
            UseShellExecute = false,
        });
        Equal("ready", player.StandardOutput.ReadLine());
        if (signal != null) Process.Start("sh", $"-c \"kill -{signal} {player.Id}\"").WaitForExit();
        string said = player.StandardOutput.ReadToEnd().Trim();
        player.WaitForExit();
        Equal((end, "RanToCompletion", code), (end, said, player.ExitCode));
        Equal(1, host.Wait(host.GetAsync("saves", "me")).Value.Length);
    }

    public static void AProgramSavesAndLeavesHoweverItEnds()
    {
        Ends("return", null, 7);
        Ends("dispose", null, 7);
        if (!HasSignals) return;
        Ends("terminate", "TERM", 143);
        Ends("interrupt", "INT", 130);
        Ends("cancel", "INT", 7);
    }
}
