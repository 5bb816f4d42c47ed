#nullable enable
using System;
using System.Runtime.InteropServices;

namespace Palmier
{
    /// <summary>The functions of palmier.h. All that they take is blittable, and none calls back.</summary>
    internal static unsafe class Native
    {
#if (UNITY_IOS || UNITY_TVOS || UNITY_VISIONOS) && !UNITY_EDITOR
        private const string Library = "__Internal";
#else
        private const string Library = "palmier";
#endif
        private const CallingConvention C = CallingConvention.Cdecl;

        [DllImport(Library, CallingConvention = C)]
        internal static extern byte* palmier_last_error();
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_keep_unknown_fields(
            RawBytes old, RawBytes known, RawBytes next, out RawBytes data);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_layer(byte* name, out Layer layer);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_add_protocol(ulong world, byte* name, uint prediction);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_spawn(ulong world, RawSpawn* spawn, out Entity entity);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_spawn_once(ulong world, byte* key, RawSpawn* spawn, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_watch(
            ulong world, RawInterest* interest, Vector position, out Entity observer);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_despawn(ulong world, Entity entity);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_move_to(ulong world, Entity entity, Vector position);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_teleport(ulong world, Entity entity, Vector position);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_enter_layer(ulong world, Entity entity, Layer layer, Vector position);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_turn_to(ulong world, Entity entity, Rotation orientation);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_attach(ulong world, Entity entity, Entity parent, Vector offset);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_detach(ulong world, Entity entity);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_set_state(ulong world, Entity entity, RawBytes state);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_set_values(ulong world, Entity entity, double* values, nuint count);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_set_size(ulong world, Entity entity, double size);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_set_attributes(ulong world, Entity entity, ulong attributes);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_set_interest(ulong world, Entity entity, RawInterest* interest);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_set_priority(ulong world, Entity entity, double priority);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_find(ulong world, byte* name, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_raise(ulong world, RawRaise* raw);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_listen(ulong world, Entity entity, byte* topic, out Listener listener);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_unlisten(ulong world, Listener listener);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_join_zone(ulong world, Entity entity, byte* zone, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_change_zone(
            ulong world, Entity entity, byte* from, byte* to, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_leave_zone(ulong world, Entity entity, byte* zone);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_zone_members(ulong world, byte* zone, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_share(ulong world, RawBytes data, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_share_file(ulong world, byte* path, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_fetch(ulong world, byte* hash, ulong most, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_fetch_file(ulong world, byte* hash, byte* path, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_unshare(ulong world, byte* hash);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_subscribe(ulong world, byte* group, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_enter_region(ulong world, byte* group, RawBytes avatar, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_unsubscribe(ulong world, byte* group);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_set_secret(ulong world, byte* group, byte* secret);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_publish(ulong world, byte* group, RawBytes data, Delivery delivery);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_send(ulong world, PeerId to, RawBytes data, Delivery delivery);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_tell(ulong world, Entity entity, RawBytes data, Delivery delivery);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_ask(
            ulong world, Entity entity, byte* question, RawBytes data, uint timeout_ms, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_ask_peer(
            ulong world, PeerId to, byte* question, RawBytes data, uint timeout_ms, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_ask_again(ulong world, ulong unanswered, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_answer(ulong world, ulong request, RawBytes answer);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_refuse(ulong world, ulong request, byte* reason);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_ban(ulong world, PeerId banned);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_pardon(ulong world, PeerId banned);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_get(ulong world, byte* group, byte* name, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_put(
            ulong world, byte* group, byte* name, RawBytes value, ulong expect, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_delete(
            ulong world, byte* group, byte* name, ulong expect, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_list(ulong world, byte* group, byte* prefix, RawText after, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_commit(
            ulong world, byte* group, RawWrite* writes, nuint count, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_place(ulong world, RawPlace* place, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_grant(ulong world, PeerId to, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_revoke(ulong world, PeerId from, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_accept_provisional_claims(ulong world, byte accept);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_promote(ulong world);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_hand_over(ulong world, Entity entity, PeerId to, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_request(ulong world, Entity entity, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_lock(ulong world, Entity entity, out ulong ticket);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_unlock(ulong world, Entity entity);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_visible(ulong world, Entity observer, out RawView view);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_owned(ulong world, out RawView view);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_own(ulong world, Entity entity, out RawSeen seen);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_drawn_at(ulong world, Entity entity, ulong microseconds, out RawSeen seen);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_start(RawOptions* options, out ulong world);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_poll(ulong world, uint timeout_ms, out RawEvent raw);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_close(ulong world);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_leave_and_wait(ulong world);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_leave(ulong world);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_halt(ulong world);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_id(ulong world, out PeerId id);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_identity(ulong world, out RawText identity);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_clock(ulong world, out ulong microseconds);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_addresses(ulong world, out RawText addresses);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_invitation(ulong world, out RawText invitation);
        [DllImport(Library, CallingConvention = C)]
        internal static extern ErrorKind palmier_port_mapping(ulong world, out RawMapping mapping);

        internal static void Check(ErrorKind status)
        {
            if (status == ErrorKind.None) return;
            OpenWorlds.PauseIfExiting();
            if (status == ErrorKind.Handle) throw new ObjectDisposedException(nameof(World));
            var message = new RawText { Data = palmier_last_error() };
            while (message.Data[message.Size] != 0) message.Size++;
            throw new PalmierException(status, message.ToString());
        }

        /// <summary>The same for a call that may have nothing to give.</summary>
        internal static bool Has(ErrorKind status)
        {
            if (status == ErrorKind.Empty) return false;
            Check(status);
            return true;
        }

        internal static byte Flag(bool value) => value ? (byte)1 : (byte)0;

        /// <summary>The library takes 0 for no time at all, so a time that is given is at least 1.</summary>
        internal static ulong Milliseconds(TimeSpan? time) =>
            time is TimeSpan given ? (ulong)Math.Max(1, Math.Ceiling(given.TotalMilliseconds)) : 0;

        internal static TimeSpan Time(ulong microseconds) => new((long)Math.Min(microseconds, long.MaxValue / 10) * 10);
    }
}
