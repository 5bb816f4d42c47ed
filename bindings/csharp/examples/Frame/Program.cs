// `Frame ADDRESS` times a frame among the 1,000 walkers of the world "crowd", and counts what the frames allocate.
using System;
using System.Diagnostics;
using System.Linq;
using System.Threading;
using Palmier;

const int Crowd = 1000, WarmUp = 120, Timed = 600;

if (args.Length != 1)
{
    Console.Error.WriteLine("usage: Frame ADDRESS");
    return 1;
}
using var world = new World("crowd", new() { Bootstrap = args[0] });
var me = world.Spawn(new Protocol<Walker>("walker"), "observer", new Walker(100, 0), default, new() { Sees = 200 });
var (times, visible, sum) = (new double[Timed], 0, 0.0);
// Without a handler, these events would not even be copied.
world.Moved += (_, seen) => sum += seen.Position.X;

while (world.Visible(me).Count(seen => !seen.IsCoarse) < Crowd) Frame(0);
for (int i = 0; i < WarmUp; i++) Frame(i);
long before = GC.GetAllocatedBytesForCurrentThread();
for (int i = 0; i < Timed; i++) times[i] = Frame(WarmUp + i);
long allocated = GC.GetAllocatedBytesForCurrentThread() - before;
Array.Sort(times);
Console.WriteLine(FormattableString.Invariant($"{times[Timed / 2]:F1} {visible} {allocated}"));
return 0;

// Plays one frame, sleeps for the rest of it, and returns how many microseconds the playing took.
double Frame(int number)
{
    long start = Stopwatch.GetTimestamp();
    world.MoveTo(me, new Vector(Math.Sin(number / 60.0), 0, 0));
    world.Poll();
    var (view, total) = (world.Visible(me), 0.0);
    foreach (ref readonly var seen in view) total += seen.Position.X;
    (visible, sum) = (view.Count, total);
    double took = Stopwatch.GetElapsedTime(start).TotalMicroseconds;
    Thread.Sleep((int)Math.Max(0, Math.Round((16_667 - took) / 1000)));
    return took;
}

record Walker(uint Health, uint Animation);
