#nullable enable
using System;
using System.Threading.Tasks;
using static Palmier.Native;

namespace Palmier
{
    public sealed unsafe partial class World
    {
        private readonly FactCache facts = new();
        private readonly View visible = new(), owned = new();

        /// <summary>
        /// Takes entities of this protocol in detail. Those of one that this peer has neither added nor spawned show
        /// without state.
        /// </summary>
        public void AddProtocol<T>(Protocol<T> protocol)
        {
            using var call = calls.Enter();
            Check(palmier_add_protocol(handle, call.Text(protocol.Name), (uint)protocol.Prediction));
        }

        /// <summary>Spawns an entity of this peer's, and adds its protocol. The name must be unique on this peer.</summary>
        public Entity Spawn<T>(Protocol<T> protocol, string name, T state, Vector position, SpawnOptions? options = null)
        {
            AddProtocol(protocol);
            using var call = calls.Enter();
            var raw = Describe(call, protocol.Name, name, MessagePack.Encode(state), position, options);
            Check(palmier_spawn(handle, &raw, out var entity));
            return entity;
        }

        /// <summary>Spawns a persistent entity, unless the world has ever had one under this key.</summary>
        public Task<Spawned> SpawnOnceAsync<T>(
            string key, Protocol<T> protocol, string name, T state, Vector position, SpawnOptions? options = null)
        {
            AddProtocol(protocol);
            using var call = calls.Enter();
            var raw = Describe(call, protocol.Name, name, MessagePack.Encode(state), position, options);
            return Begin(palmier_spawn_once(handle, call.Text(key), &raw, out ulong ticket), ticket,
                (in RawEvent it) => new Spawned(it.Entity, it.Created != 0, it.Provisional != 0));
        }

        /// <summary>
        /// Makes an observer that nobody sees, such as a camera. It is moved and despawned like an entity.
        /// </summary>
        public Entity Watch(Interest interest, Vector position)
        {
            var raw = interest.ToRaw();
            Check(palmier_watch(handle, &raw, position, out var observer));
            return observer;
        }

        /// <summary>Removes one of this peer's entities.</summary>
        public void Despawn(Entity entity) => Check(palmier_despawn(handle, entity));

        /// <summary>Says where an entity is now. Call it every frame: only what others cannot predict is sent.</summary>
        public void MoveTo(Entity entity, Vector position) => Check(palmier_move_to(handle, entity, position));

        /// <summary>The same, or false if the entity is attached or no longer this peer's, as when that leaves.</summary>
        public bool TryMoveTo(Entity entity, Vector position)
        {
            var status = palmier_move_to(handle, entity, position);
            return status is not (ErrorKind.Attached or ErrorKind.NoSuchEntity or ErrorKind.Stopped) && Has(status);
        }

        /// <summary>Says how an entity is turned now.</summary>
        public void TurnTo(Entity entity, Rotation orientation) => Check(palmier_turn_to(handle, entity, orientation));

        /// <summary>Moves an entity at once, so that observers do not see it glide.</summary>
        public void Teleport(Entity entity, Vector position) => Check(palmier_teleport(handle, entity, position));

        /// <summary>Teleports an entity into a layer, with all that is attached to it.</summary>
        public void EnterLayer(Entity entity, Layer layer, Vector position) =>
            Check(palmier_enter_layer(handle, entity, layer, position));

        /// <summary>Fixes one of this peer's entities to a parent that is in view or its own.</summary>
        public void Attach(Entity entity, Entity parent, Vector offset) =>
            Check(palmier_attach(handle, entity, parent, offset));

        /// <summary>Detaches an entity, and leaves it where it is.</summary>
        public void Detach(Entity entity) => Check(palmier_detach(handle, entity));

        /// <summary>
        /// Changes an entity's state. Fields that a later version of the game has added to it stay as they are.
        /// </summary>
        public void SetState<T>(Entity entity, T state)
        {
            byte[] data = MessagePack.Encode(state, over: Own(entity)?.State);
            using var call = calls.Enter();
            Check(palmier_set_state(handle, entity, call.Bytes(data)));
        }

        /// <summary>Sets up to 64 numbers that are predicted and smoothed like the position.</summary>
        public void SetValues(Entity entity, double[] values)
        {
            nuint count = (nuint)values.Length;
            fixed (double* first = values) Check(palmier_set_values(handle, entity, first, count));
        }

        /// <summary>Changes an entity's radius.</summary>
        public void SetSize(Entity entity, double size) => Check(palmier_set_size(handle, entity, size));

        /// <summary>Changes an entity's attributes.</summary>
        public void SetAttributes(Entity entity, ulong attributes) =>
            Check(palmier_set_attributes(handle, entity, attributes));

        /// <summary>Changes what an entity sees, or makes it see nothing.</summary>
        public void SetInterest(Entity entity, Interest? interest)
        {
            var raw = interest?.ToRaw() ?? default;
            Check(palmier_set_interest(handle, entity, &raw));
        }

        /// <summary>Has an entity in view followed as closely as one that is so many times nearer.</summary>
        public void SetPriority(Entity entity, double priority) => Check(palmier_set_priority(handle, entity, priority));

        /// <summary>
        /// What an observer sees, each entity where it should be drawn now. Unless it is given a view, each call fills
        /// the same one.
        /// </summary>
        public View Visible(Entity observer, View? into = null)
        {
            Check(palmier_visible(handle, observer, out var raw));
            using var call = calls.Enter();
            return (into ?? visible).Fill(raw, facts);
        }

        /// <summary>All of this peer's own entities, adopted ones included, in the way of <see cref="Visible"/>.</summary>
        public View Owned(View? into = null)
        {
            Check(palmier_owned(handle, out var raw));
            using var call = calls.Enter();
            return (into ?? owned).Fill(raw, facts);
        }

        /// <summary>One of them, or null if the entity is not this peer's.</summary>
        public Seen? Own(Entity entity)
        {
            var status = palmier_own(handle, entity, out var raw);
            return status != ErrorKind.NoSuchEntity && Has(status) ? Copy(&raw) : null;
        }

        /// <summary>
        /// Where an entity was drawn at a time of <see cref="Clock"/> within the last second, to judge a hit by what
        /// the player saw.
        /// </summary>
        public Seen? DrawnAt(Entity entity, TimeSpan time) =>
            Has(palmier_drawn_at(handle, entity, (ulong)(time.Ticks / 10), out var raw)) ? Copy(&raw) : null;

        /// <summary>Looks for an entity by name, anywhere in the world. It is found without its state.</summary>
        public Task<Seen?> FindAsync(string name)
        {
            using var call = calls.Enter();
            return Begin(palmier_find(handle, call.Text(name), out ulong ticket), ticket,
                (in RawEvent it) => it.Seen == null ? (Seen?)null : Copy(it.Seen));
        }

        /// <summary>Gives an entity to another peer. Go on moving it while <see cref="Own"/> has it.</summary>
        public Task HandOverAsync(Entity entity, PeerId to)
        {
            using var call = calls.Enter();
            return Begin(palmier_hand_over(handle, entity, to, out ulong ticket), ticket);
        }

        /// <summary>
        /// Asks for another peer's entity. One that migrates comes unless it is locked, and for any other its owner's
        /// game decides.
        /// </summary>
        public Task RequestAsync(Entity entity)
        {
            using var call = calls.Enter();
            return Begin(palmier_request(handle, entity, out ulong ticket), ticket);
        }

        /// <summary>
        /// Requests an entity unless it is this peer's, and keeps it: it does not migrate, and others' requests are
        /// refused.
        /// </summary>
        public Task LockAsync(Entity entity)
        {
            using var call = calls.Enter();
            return Begin(palmier_lock(handle, entity, out ulong ticket), ticket);
        }

        /// <summary>Undoes a lock.</summary>
        public void Unlock(Entity entity) => Check(palmier_unlock(handle, entity));

        private static RawSpawn Describe(Call call, string protocol, string name, byte[] state, Vector position,
            SpawnOptions? options)
        {
            options ??= new SpawnOptions();
            return new RawSpawn
            {
                Protocol = call.Text(protocol),
                Name = call.Text(name),
                State = call.Bytes(state),
                Position = position,
                Sees = options.Sees?.ToRaw() ?? default,
                Size = options.Size,
                Speed = options.Speed,
                Attributes = options.Attributes,
                Layer = options.Layer,
                Persistent = Flag(options.Persistent),
                Migrating = Flag(options.Migrating),
            };
        }

        private Seen Copy(RawSeen* raw, double[]? values = null)
        {
            Seen seen = default;
            values ??= raw->ValueCount == 0 ? Array.Empty<double>() : new double[(int)raw->ValueCount];
            lock (calls) seen.Fill(raw, facts.Get(raw), values, 0);
            return seen;
        }
    }
}
