using System;
using System.IO;
using System.Linq;
using System.Text;
using System.Threading;
using System.Threading.Tasks;
using Palmier;
using static Assert;

internal static class WorldTests
{
    public struct Unit
    {
        public int Health;
    }

    public struct NewerUnit
    {
        public int Health, Mana;
    }

    private static readonly Protocol<Unit> Units = new("unit");

    /// <summary>Two peers on loopback, each with an entity that sees the other's.</summary>
    private sealed class Pair : IDisposable
    {
        public readonly World Ada = new("tests", new() { Listen = "127.0.0.1:0", Secret = "sesame" }), Bob;
        public readonly Entity Knight, Archer;

        public Pair()
        {
            while (Ada.Invitation == null) Ada.Poll(TimeSpan.FromMilliseconds(5));
            Bob = new World("", new() { Listen = "127.0.0.1:0", Bootstrap = Ada.Invitation });
            Knight = Ada.Spawn(Units, "knight", new Unit { Health = 100 }, new Vector(3, 0, 0),
                new() { Sees = 50, Size = 2, Attributes = 5 });
            Archer = Bob.Spawn(Units, "archer", default, default, new() { Sees = 50 });
            Until(() => Sees("knight") && Ada.Visible(Knight).Any(it => it.Entity == Archer));
        }

        public bool Sees(string name, Func<Seen, bool> holds = null) =>
            Bob.Visible(Archer).Any(it => it.Name == name && !it.IsCoarse && (holds == null || holds(it)));

        public void Until(Func<bool> holds)
        {
            while (!holds())
            {
                Ada.Poll();
                Bob.Poll(TimeSpan.FromMilliseconds(5));
            }
        }

        public void End(Task task)
        {
            Until(() => task.IsCompleted);
            task.GetAwaiter().GetResult();
        }

        public T End<T>(Task<T> task)
        {
            End((Task)task);
            return task.Result;
        }

        public void Dispose()
        {
            Bob.Dispose();
            Ada.Dispose();
        }
    }

    private static byte[] Bytes(string text) => Encoding.UTF8.GetBytes(text);

    private static string Text(byte[] bytes) => Encoding.UTF8.GetString(bytes);

    public static void EntitiesAreSeen()
    {
        using var it = new Pair();
        var seen = it.Bob.Visible(it.Archer).Single(one => one.Entity == it.Knight);
        Equal((it.Ada.Id, 100, 2.0, 5ul), (seen.Owner, Units.State(seen).Health, seen.Size, seen.Attributes));
        Equal(false, new Protocol<string>("unit").TryGetState(seen, out _));
        it.Ada.SetState(it.Knight, new Unit { Health = 90 });
        it.Ada.TurnTo(it.Knight, new Rotation(0, 1, 0, 0));
        it.Ada.SetValues(it.Knight, new[] { 4.0 });
        it.Until(() => it.Sees("knight", one => Units.State(one).Health == 90 && Math.Abs(one.Orientation.Y) > 0.99
            && one.Values.Any(value => value > 3.9)));
        Equal(100, Units.State(seen).Health);
        var sword = it.Ada.Spawn(Units, "sword", default, default);
        it.Ada.Attach(sword, it.Knight, new Vector(0, 1, 0));
        it.Until(() => it.Sees("sword", one => one.Parent == it.Knight));
        Equal(it.Knight, it.End(it.Bob.FindAsync("knight")).Value.Entity);
        string left = null;
        it.Bob.Left += (_, one) => left = one.Name;
        it.Ada.Despawn(sword);
        it.Until(() => left == "sword");
        Equal(true, it.End(it.Ada.SpawnOnceAsync("boss", Units, "boss", default, default)).Created);
        Equal(false, it.End(it.Bob.SpawnOnceAsync("boss", Units, "boss", default, default)).Created);
    }

    public static void AnAdoptedEntityKeepsTheFieldsOfANewerGame()
    {
        using var it = new Pair();
        var newer = new Protocol<NewerUnit>("unit");
        var orc = it.Ada.Spawn(newer, "orc", new NewerUnit { Health = 9, Mana = 4 }, default, new() { Persistent = true });
        it.Ada.Requested += request => it.Ada.HandOverAsync(request.Entity.Value, request.From);
        it.Bob.Adopted += (seen, _) => it.Bob.SetState(seen.Entity, new Unit { Health = 1 });
        it.Until(() => it.Sees("orc"));
        it.End(it.Bob.RequestAsync(orc));
        Equal(new NewerUnit { Health = 1, Mana = 4 }, newer.State(it.Bob.Own(orc).Value));
        Equal(2, it.Bob.Owned().Count);
    }

    public static void ASteadyFrameAllocatesNothing()
    {
        using var it = new Pair();
        var (moves, health, frames) = (0, 0, 0);
        it.Bob.Moved += (_, seen) => moves += seen.Name == "knight" ? 1 : 0;
        void Play(int until)
        {
            while (moves < until)
            {
                it.Ada.MoveTo(it.Knight, new Vector(3 + 2 * Math.Sin(frames++ / 10.0), 0, 0));
                it.Bob.Poll();
                foreach (ref readonly var seen in it.Bob.Visible(it.Archer))
                {
                    health = Units.TryGetState(seen, out var unit) ? unit.Health : 0;
                }
                Thread.Sleep(5);
            }
        }
        // .NET Standard 2.0 lacks it, and both runtimes have it.
        var allocated = (Func<long>)typeof(GC).GetMethod("GetAllocatedBytesForCurrentThread").CreateDelegate(typeof(Func<long>));
        Play(3);
        allocated();
        long before = allocated();
        Play(10);
        long after = allocated();
        Equal((0L, 100), (after - before, health));
    }

    public static void EventsAreHeard()
    {
        using var it = new Pair();
        var horn = new Topic<int[]>("horn");
        Occurrence heard = null;
        var listener = it.Bob.Listen(it.Archer, horn);
        it.Bob.Heard += (by, entity, occurrence) => heard = by == listener && entity == it.Archer ? occurrence : null;
        it.End(it.Bob.JoinZoneAsync(it.Archer, "castle/wall"));
        it.Ada.Raise(horn, new[] { 7 }, new() { Zones = { "castle" }, Area = { Shape.Sphere(default, 20) } });
        it.Until(() => heard != null);
        Equal((true, 7, "castle", 20.0), (horn.TryRead(heard, out int[] data), data[0], heard.Zones[0],
            heard.Area[0].Radius));
        Equal(new ZoneMember(it.Archer, it.Bob.Id, "castle/wall", "archer"),
            it.End(it.Ada.ZoneMembersAsync("castle")).Single());
    }

    public static void MessagesAndQuestionsArrive()
    {
        using var it = new Pair();
        string got = null;
        it.Bob.Message += (group, from, data) => got = $"{group} {from} {Text(data)}";
        it.Bob.Direct += (_, data) => got = Text(data);
        it.Bob.Told += (entity, _, data) => got = $"{entity} {Text(data)}";
        it.End(it.Bob.SubscribeAsync("café"));
        it.Ada.Publish("café", Bytes("all"));
        it.Until(() => got == $"café {it.Ada.Id} all");
        it.Ada.Send(PeerId.Parse(it.Bob.Id.ToString()), Bytes("peer"), Delivery.Latest + 3);
        it.Until(() => got == "peer");
        it.Ada.Tell(it.Archer, Bytes("you"));
        it.Until(() => got == $"{it.Archer} you");
        var twice = new Question<int, int>("twice");
        it.Ada.Asked += request =>
        {
            if (request.Entity != null && twice.TryRead(request, out int number)) it.Ada.Answer(twice, request, 2 * number);
            else it.Ada.Refuse(request, "never");
        };
        Equal(42, it.End(it.Bob.AskAsync(it.Knight, twice, 21)).Value);
        Fails(ErrorKind.Refused, () => it.End(it.Bob.AskAsync(it.Ada.Id, twice, 1)));
        Fails(ErrorKind.Data, () => it.End(it.Bob.AskAsync(it.Knight, new Question<int, string>("twice"), 1)));
    }

    public static void ObjectsAreKept()
    {
        using var it = new Pair();
        ulong version = it.End(it.Ada.PutAsync("loot", "gem", Bytes("ada"), expect: 0)).Version;
        var stale = Throws<StaleException>(() => it.End(it.Bob.CommitAsync("loot", new Write("a", Bytes("")),
            new Write("gem", null, 0))));
        Equal((version, 1), (stale.Version, stale.Write));
        var read = it.End(it.Bob.GetAsync("loot", "gem"));
        Equal(("ada", it.Ada.Id, false), (Text(read.Value), read.Author.Value, read.Provisional));
        Equal(2, it.End(it.Bob.CommitAsync("loot", new Write("gem", null, version),
            new Write("ring", Bytes(""), Owned: true))).Versions.Count);
        var ring = it.End(it.Ada.ListAsync("loot")).Objects.Single();
        Equal(("ring", 0, true), (ring.Name, ring.Value.Length, ring.Owned));
        Equal(null, it.End(it.Ada.GetAsync("loot", "gem")).Value);
        Fails(ErrorKind.Forbidden, () => it.End(it.Ada.DeleteAsync("loot", "ring")));
        it.End(it.Ada.PlaceAsync(Units, "map", "door", default, new Vector(1, 0, 0), new() { Expect = 0 }));
        it.Until(() => it.Sees("door", door => door.Object.Group == "map"));
    }

    public static void FilesAreFetched()
    {
        using var it = new Pair();
        byte[] map = Enumerable.Range(0, 100_000).Select(i => (byte)i).ToArray();
        var shared = it.End(it.Ada.ShareAsync(map));
        Equal(true, it.End(it.Bob.FetchAsync(shared.Hash, shared.Size)).SequenceEqual(map));
    }

    public static void ContinuationsRunOnTheThreadThatPolls()
    {
        using var world = new World("tests", new() { Listen = "127.0.0.1:0" });
        async Task<Thread> Save()
        {
            await world.PutAsync("saves", "me", Bytes("2"));
            return Thread.CurrentThread;
        }
        var saving = Save();
        var poller = new Thread(() => world.Wait(saving));
        poller.Start();
        poller.Join();
        Equal(poller, saving.Result);
    }

    public static void AFolderKeepsThePlayer()
    {
        var options = new WorldOptions
        {
            Listen = "127.0.0.1:0",
            DataFolder = Path.Combine(Path.GetTempPath(), Path.GetRandomFileName())
        };
        PeerId id;
        using (var world = new World("tests", options))
        {
            id = world.Id;
            world.Wait(world.PutAsync(world.OwnGroup, "level", Bytes("2")));
            world.Wait(world.LeaveAsync());
        }
        using (var world = new World("tests", options)) Equal("2",
            Text(world.Wait(world.GetAsync($"@{id}", "level")).Value));
        Directory.Delete(options.DataFolder, true);
    }

    public static void ANilStateIsUnfit()
    {
        using var it = new Pair();
        it.Ada.SetState<object>(it.Knight, null);
        it.Until(() => it.Sees("knight", one => one.State.Length == 1));
        Equal(true, it.Sees("knight", one => !new Protocol<string>("unit").TryGetState(one, out _)));
    }

    public static void AFrameGoesOnWhileAttachedOrLeaving()
    {
        using var it = new Pair();
        it.Bob.Attach(it.Archer, it.Knight, default);
        Equal(false, it.Bob.TryMoveTo(it.Archer, default));
        it.Bob.Detach(it.Archer);
        Equal(true, it.Bob.TryMoveTo(it.Archer, default));
        Fails(ErrorKind.Argument, () => it.Bob.TryMoveTo(it.Archer, new Vector(double.NaN, 0, 0)));
        var left = it.Bob.LeaveAsync();
        it.Until(() =>
        {
            it.Bob.TryMoveTo(it.Archer, default);
            it.Bob.Visible(it.Archer);
            return left.IsCompleted;
        });
        it.End(left);
        Equal(false, it.Bob.TryMoveTo(it.Archer, default));
    }

    public static void APageMayEndInANameWithAZero()
    {
        using var it = new Pair();
        it.End(it.Ada.CommitAsync("g", new Write("a", Bytes("")), new Write("b", Bytes(""))));
        Equal("b", it.End(it.Ada.ListAsync("g", after: "a\0z")).Objects.Single().Name);
    }

    public static void AVersionPlaysOnlyWithItselfByDefault()
    {
        static bool Joins(string playsWith)
        {
            using var host = new World("tests", new() { Listen = "127.0.0.1:0", Version = 2, PlaysWith = "any" });
            using var guest = new World("tests",
                new() { Listen = "127.0.0.1:0", Bootstrap = host.Addresses, Version = 3, PlaysWith = playsWith });
            var joined = new TaskCompletionSource<bool>();
            guest.Joined += () => joined.SetResult(true);
            guest.Refused += _ => joined.SetResult(false);
            return guest.Wait(joined.Task);
        }
        Equal((false, true), (Joins(null), Joins("2..=3")));
    }

    public static void ALossAtLeavingIsReported()
    {
        static UnsavedWork CutOff(Action<World> end)
        {
            using var it = new Pair();
            UnsavedWork work = null;
            it.Bob.Unsaved += unsaved => work = unsaved;
            it.Ada.Halt();
            it.Bob.PutAsync("saves", "bob", Bytes("2"));
            end(it.Bob);
            return work;
        }
        Equal(true, CutOff(world => world.Dispose()).IsLoss);
        Equal(true, CutOff(world => Fails(ErrorKind.Unsaved, () => world.Wait(world.LeaveAsync()))).IsLoss);
        using var last = new World("tests", new() { Listen = "127.0.0.1:0" });
        last.Wait(last.PutAsync("saves", "me", Bytes("2")));
        last.Wait(last.LeaveAsync());
    }

    public static void MisuseIsAnException()
    {
        Fails(ErrorKind.Argument, () => new World("tests",
            new() { Listen = "127.0.0.1:0", Settings = { ["nothing"] = "1" } }));
        Fails(ErrorKind.Start, () => new World("tests", new() { Listen = "127.0.0.1:0", KeepAll = true }));
        var world = new World("tests", new() { Listen = "127.0.0.1:0" });
        Equal(MappingState.Off, world.PortMapping.State);
        Fails(ErrorKind.NoSuchEntity, () => world.MoveTo(default, default));
        Fails(ErrorKind.Argument, () => world.SubscribeAsync(null));
        Fails(ErrorKind.Argument, () => world.SubscribeAsync("a\0b"));
        Fails(ErrorKind.TooLarge, () => world.Publish("g", new byte[100_000]));
        var open = world.PutAsync("g", "o", Bytes(""));
        world.Dispose();
        world.Dispose();
        Equal(true, open.IsCompleted);
        Throws<ObjectDisposedException>(() => world.Owned());
    }
}
