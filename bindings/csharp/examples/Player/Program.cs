// `Player ADDRESS` joins the world "together". It prints whom it sees, and races the others for each object that is
// named in the group "table", until that says "end".
using System;
using System.Collections.Generic;
using System.Text;
using System.Text.RegularExpressions;
using System.Threading.Tasks;
using Palmier;

const string Language = "csharp";

try
{
    using var world = new World("together", new()
    {
        Bootstrap = args.Length == 1 ? args[0]
        : throw new("usage: Player ADDRESS")
    });
    var players = new Protocol<Player>("player");
    var printed = new HashSet<Entity>();
    var ended = new TaskCompletionSource();
    world.Spawn(players, Language, new Player(Language, 100), default, new() { Sees = 100 });
    world.Entered += See;
    world.Changed += See;
    world.Refused += reason => ended.TrySetException(new Exception(reason));
    world.Message += (_, _, data) => Watch(Race(Encoding.UTF8.GetString(data)));
    world.Wait(world.SubscribeAsync("table"));
    Console.WriteLine("ready");
    world.Wait(ended.Task);
    return 0;

    void See(Entity observer, Seen seen)
    {
        if (seen.IsCoarse || seen.Owner == world.Id || !printed.Add(seen.Entity)) return;
        var (language, health) = players.State(seen);
        Console.WriteLine(Escape($"sees {seen.Name} {language} {health}"));
    }

    async Task Race(string name)
    {
        if (name == "end")
        {
            ended.TrySetResult();
            return;
        }
        try
        {
            await world.PutAsync("loot", name, Encoding.UTF8.GetBytes(Language), expect: 0);
            Console.WriteLine(Escape($"won {name}"));
        }
        catch (StaleException)
        {
            Console.WriteLine(Escape($"lost {name}"));
        }
    }

    void Watch(Task task) => task.ContinueWith(it => ended.TrySetException(it.Exception.InnerExceptions),
        TaskContinuationOptions.OnlyOnFaulted);
}
catch (Exception error)
{
    Console.Error.WriteLine(Escape(error.Message));
    return 1;
}

static string Escape(string text) => Regex.Replace(text, @"\p{C}", it => $"\\u{(int)it.Value[0]:x4}");

record Player(string Language, uint Health);
