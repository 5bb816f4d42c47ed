using System;
using System.Collections.Generic;
using System.Linq;
using System.Runtime.Serialization;
using Palmier;
using static Assert;

internal static class MessagePackTests
{
    public enum Mood { Calm, VeryAngry }

    public struct Item
    {
        public string Name;
    }

    public class Hero
    {
        public uint MaxHP = 7;
        public Mood Mood { get; set; }
        [DataMember(Name = "Bag")] public List<Item> Items = new();
        [IgnoreDataMember] public int Cached { get; set; }
        public uint Twice => 2 * MaxHP;
    }

    private static byte[] Bytes(string text) => text.Select(it => (byte)it).ToArray();

    private static string Text(byte[] bytes) => new(bytes.Select(it => (char)it).ToArray());

    private static void Travels<T>(T value, string hex)
    {
        byte[] data = MessagePack.Encode(value);
        Equal(hex, BitConverter.ToString(data).Replace("-", "").ToLowerInvariant());
        Equal(value, MessagePack.Decode<T>(data));
    }

    public static void ValuesHaveTheirShortestForm()
    {
        Travels(127, "7f");
        Travels(128, "cc80");
        Travels(65536, "ce00010000");
        Travels(-32, "e0");
        Travels(-33, "d0df");
        Travels(-129, "d1ff7f");
        Travels(long.MinValue, "d38000000000000000");
        Travels(new Entity(ulong.MaxValue), "cfffffffffffffffff");
        Travels(0.5f, "ca3f000000");
        Travels(0.5, "cb3fe0000000000000");
        Travels("é", "a2c3a9");
        Travels((int?)null, "c0");
        Travels(true, "c3");
        Equal(3.0, MessagePack.Decode<double>(MessagePack.Encode(3)));
        foreach (int size in new[] { 15, 16, 31, 32, 255, 256, 65536 })
        {
            Equal(size, MessagePack.Decode<string>(MessagePack.Encode(new string('x', size))).Length);
            Equal(size, MessagePack.Decode<byte[]>(MessagePack.Encode(new byte[size])).Length);
            Equal(size, MessagePack.Decode<byte[]>(MessagePack.Encode(new int[size])).Length);
            Equal(size, MessagePack.Decode<Dictionary<int,
                int>>(MessagePack.Encode(Enumerable.Range(0, size).ToDictionary(it => it))).Count);
        }
    }

    public static void MembersHaveTheNamesThatRustGivesThem()
    {
        byte[] data = MessagePack.Encode(new Hero
        {
            Mood = Mood.VeryAngry,
            Items = { new Item { Name = "key" } },
            Cached = 1
        });
        Equal("\u0083\u00a6max_hp\u0007\u00a4mood\u00a9VeryAngry\u00a3Bag\u0091\u0081\u00a4name\u00a3key", Text(data));
        Equal("key", MessagePack.Decode<Hero>(data).Items[0].Name);
        Equal(7u, MessagePack.Decode<Hero>(Bytes("\u0081\u00a1x\u0001")).MaxHP);
    }

    public static void UnknownFieldsFollowTheirItem()
    {
        static object Thing(string name, int wear) => new Dictionary<string, object> { ["name"] = name, ["wear"] = wear };
        byte[] newer = MessagePack.Encode(new Dictionary<string,
            object>
        { ["Bag"] = new[] { Thing("key", 1), Thing("axe", 2) }, ["mana"] = 5 });
        var hero = MessagePack.Decode<Hero>(newer);
        hero.Items.RemoveAt(0);
        var after = MessagePack.Decode<Dictionary<string, object>>(MessagePack.Encode(hero, over: newer));
        Equal(5L, after["mana"]);
        Equal(2L, ((Dictionary<object, object>)((object[])after["Bag"]).Single())["wear"]);
    }

    public class Label
    {
        public string Name = "nameless";
        public int? Rank = 1;
    }

    public static void NilIsNullOnlyWhereTheTypeSaysSo()
    {
        byte[] nil = { 0xc0 };
        Fails(ErrorKind.Data, () => MessagePack.Decode<string>(nil));
        Fails(ErrorKind.Data, () => MessagePack.Decode<Label>(nil));
        Equal((null, null), (MessagePack.Decode<int?>(nil), MessagePack.Decode<object>(nil)));
        var label = MessagePack.Decode<Label>(MessagePack.Encode(new Label { Name = null, Rank = null }));
        Equal(("nameless", null), (label.Name, label.Rank));
    }

    public static void BadDataIsAnError()
    {
        foreach (string bad in new[] { "", "\u00c1", "\u0001\u0002", "\u00a1\u00ff", "\u00dd\u00ff\u00ff\u00ff\u00ff",
            "\u00c6\u00ff\u00ff\u00ff\u00ff", new string('\u0091', 65) + "\0" })
        {
            Fails(ErrorKind.Data, () => MessagePack.Decode<object>(Bytes(bad)));
        }
        Equal(true, MessagePack.TryDecode(Bytes(new string('\u0091', 64) + "\0"), out object _));
        Fails(ErrorKind.Data, () => MessagePack.Decode<byte>(MessagePack.Encode(256)));
        Fails(ErrorKind.Data, () => MessagePack.Decode<int>(MessagePack.Encode(0.5)));
        Fails(ErrorKind.Data, () => MessagePack.Decode<Mood>(MessagePack.Encode("Sleepy")));
        var circle = new List<object>();
        circle.Add(circle);
        Fails(ErrorKind.Data, () => MessagePack.Encode(circle));
        Throws<NotSupportedException>(() => MessagePack.Encode(DateTime.MinValue));
    }

    public static void ChangedBytesThrowNothingElse()
    {
        byte[] good = MessagePack.Encode(new Hero { Items = { new Item { Name = "key" } } });
        var results = new HashSet<bool>();
        for (int i = 0; i < 256 * good.Length; i++)
        {
            byte[] data = good.ToArray();
            data[i / 256] = (byte)i;
            results.Add(MessagePack.TryDecode(data, out Hero _));
            results.Add(MessagePack.TryDecode(data, out object _));
        }
        Equal(2, results.Count);
    }
}
