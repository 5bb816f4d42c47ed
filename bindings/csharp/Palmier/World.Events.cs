#nullable enable
using System;
using System.Threading.Tasks;
using static Palmier.Native;

namespace Palmier
{
    public sealed unsafe partial class World
    {
        /// <summary>
        /// Has one of this peer's entities get <see cref="Heard"/> for the events that are raised in its zones, or
        /// whose area meets its interest.
        /// </summary>
        public Listener Listen<T>(Entity entity, Topic<T> topic)
        {
            using var call = calls.Enter();
            Check(palmier_listen(handle, entity, call.Text(topic.Name), out var listener));
            return listener;
        }

        /// <summary>Ends a listener.</summary>
        public void Unlisten(Listener listener) => Check(palmier_unlisten(handle, listener));

        /// <summary>Raises an event. Whoever listens gets it once, this peer too.</summary>
        public void Raise<T>(Topic<T> topic, T data, Scope scope)
        {
            using var call = calls.Enter();
            var raw = new RawRaise
            {
                Topic = call.Text(topic.Name),
                Data = call.Bytes(MessagePack.Encode(data)),
                By = scope.By ?? default,
                Zones = call.Array<IntPtr>(scope.Zones.Count),
                ZoneCount = (nuint)scope.Zones.Count,
                Area = call.Array<RawShape>(scope.Area.Count),
                AreaCount = (nuint)scope.Area.Count,
                Layer = scope.Layer,
                DeadlineMs = Milliseconds(scope.Deadline),
                Everywhere = Flag(scope.Everywhere),
            };
            for (int i = 0; i < (int)raw.ZoneCount; i++) raw.Zones[i] = (IntPtr)call.Text(scope.Zones[i]);
            for (int i = 0; i < (int)raw.AreaCount; i++) raw.Area[i] = scope.Area[i].ToRaw();
            Check(palmier_raise(handle, &raw));
        }

        /// <summary>Puts an entity in a zone. Zones nest by their names: "castle/cellar" is within "castle".</summary>
        public Task JoinZoneAsync(Entity entity, string zone)
        {
            using var call = calls.Enter();
            return Begin(palmier_join_zone(handle, entity, call.Text(zone), out ulong ticket), ticket);
        }

        /// <summary>Moves an entity between zones, and misses nothing of those around both.</summary>
        public Task ChangeZoneAsync(Entity entity, string from, string to)
        {
            using var call = calls.Enter();
            return Begin(palmier_change_zone(handle, entity, call.Text(from), call.Text(to), out ulong ticket), ticket);
        }

        /// <summary>Takes an entity out of a zone.</summary>
        public void LeaveZone(Entity entity, string zone)
        {
            using var call = calls.Enter();
            Check(palmier_leave_zone(handle, entity, call.Text(zone)));
        }

        /// <summary>Lists the entities in a zone and in those within it.</summary>
        public Task<ZoneMember[]> ZoneMembersAsync(string zone)
        {
            using var call = calls.Enter();
            return Begin(palmier_zone_members(handle, call.Text(zone), out ulong ticket), ticket,
                (in RawEvent it) => RawEvent.Copy(it.Members, it.Count, one =>
                    new ZoneMember(one.Entity, one.Owner, one.Zone.ToString(), one.Name.ToString())));
        }
    }
}
