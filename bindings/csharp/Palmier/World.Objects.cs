#nullable enable
using System.Threading.Tasks;
using static Palmier.Native;

namespace Palmier
{
    public sealed unsafe partial class World
    {
        private const ulong AnyVersion = ulong.MaxValue;

        /// <summary>The name of the group that all can read, and only this player can write.</summary>
        public string OwnGroup => $"@{Id}";

        /// <summary>Reads an object.</summary>
        public Task<Reading> GetAsync(string group, string name)
        {
            using var call = calls.Enter();
            return Begin(palmier_get(handle, call.Text(group), call.Text(name), out ulong ticket), ticket,
                (in RawEvent it) => new Reading(it.Data.ToArray(), it.Version, it.Provisional != 0, it.Peer.OrNull()));
        }

        /// <summary>
        /// Writes an object. With an expected version, which is 0 for a new one, it is a claim: the losers get a
        /// <see cref="StaleException"/>.
        /// </summary>
        public Task<Written> PutAsync(string group, string name, byte[] value, ulong? expect = null)
        {
            using var call = calls.Enter();
            return Begin(palmier_put(handle, call.Text(group), call.Text(name), call.Bytes(value), expect ?? AnyVersion,
                out ulong ticket), ticket, WrittenOf);
        }

        /// <summary>Deletes an object, which raises its version like a write.</summary>
        public Task<Written> DeleteAsync(string group, string name, ulong? expect = null)
        {
            using var call = calls.Enter();
            return Begin(palmier_delete(handle, call.Text(group), call.Text(name), expect ?? AnyVersion, out ulong ticket),
                ticket, WrittenOf);
        }

        /// <summary>
        /// Reads one page of the objects whose names begin with a prefix. For the next, pass the last name as
        /// <paramref name="after"/>.
        /// </summary>
        public Task<Page> ListAsync(string group, string prefix = "", string? after = null)
        {
            using var call = calls.Enter();
            return Begin(palmier_list(handle, call.Text(group), call.Text(prefix), call.SizedText(after), out ulong ticket),
                ticket,
                (in RawEvent it) => new Page(RawEvent.Copy(it.Objects, it.Count, one => one.Copy()), it.More != 0,
                    it.Provisional != 0));
        }

        /// <summary>Makes up to 64 writes to one group, all or none.</summary>
        public Task<Committed> CommitAsync(string group, params Write[] writes)
        {
            using var call = calls.Enter();
            RawWrite* raw = call.Array<RawWrite>(writes.Length);
            for (int i = 0; i < writes.Length; i++) raw[i] = Describe(call, writes[i]);
            return Begin(palmier_commit(handle, call.Text(group), raw, (nuint)writes.Length, out ulong ticket), ticket,
                (in RawEvent it) => new Committed(RawEvent.Copy(it.Versions, it.Count, version => version),
                    it.Provisional != 0));
        }

        /// <summary>Writes an object with a position, which enters views like an entity and outlives this peer.</summary>
        public Task<Written> PlaceAsync<T>(
            Protocol<T> protocol, string group, string name, T state, Vector position, PlaceOptions? options = null)
        {
            options ??= new PlaceOptions();
            byte[] data = MessagePack.Encode(state, options.Over);
            using var call = calls.Enter();
            var raw = new RawPlace
            {
                Protocol = call.Text(protocol.Name),
                Group = call.Text(group),
                Object = call.Text(name),
                State = call.Bytes(data),
                Position = position,
                Size = options.Size,
                Attributes = options.Attributes,
                Layer = options.Layer,
                Expect = options.Expect ?? 0,
                ExpiresMs = Milliseconds(options.ExpiresIn),
                Claim = Flag(options.Expect != null),
                Owned = Flag(options.Owned),
            };
            return Begin(palmier_place(handle, &raw, out ulong ticket), ticket, WrittenOf);
        }

        /// <summary>Lets another peer write <see cref="OwnGroup"/>.</summary>
        public Task<Written> GrantAsync(PeerId peer)
        {
            using var call = calls.Enter();
            return Begin(palmier_grant(handle, peer, out ulong ticket), ticket, WrittenOf);
        }

        /// <summary>Takes a grant back.</summary>
        public Task<Written> RevokeAsync(PeerId peer)
        {
            using var call = calls.Enter();
            return Begin(palmier_revoke(handle, peer, out ulong ticket), ticket, WrittenOf);
        }

        /// <summary>
        /// Lets claims succeed while this peer is cut off. They are then provisional, and may end in
        /// <see cref="Conflicted"/>.
        /// </summary>
        public void AcceptProvisionalClaims(bool accept) => Check(palmier_accept_provisional_claims(handle, Flag(accept)));

        /// <summary>Says that the missing peers are gone for good, so that results are final again.</summary>
        public void Promote() => Check(palmier_promote(handle));

        private static Written WrittenOf(in RawEvent raw) => new(raw.Version, raw.Provisional != 0);

        private static RawWrite Describe(Call call, Write write) => new()
        {
            Object = call.Text(write.Name),
            Value = write.Value == null ? default : call.Bytes(write.Value),
            Expect = write.Expect ?? 0,
            ExpiresMs = Milliseconds(write.ExpiresIn),
            Claim = Flag(write.Expect != null),
            Remove = Flag(write.Value == null),
            Owned = Flag(write.Owned),
        };
    }
}
