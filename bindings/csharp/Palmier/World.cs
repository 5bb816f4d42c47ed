#nullable enable
using System;
using System.Collections.Generic;
using System.Linq;
using System.Threading.Tasks;
using static Palmier.Native;

namespace Palmier
{
    /// <summary>
    /// One peer of a world. It runs by itself, and no call waits for the network. Call <see cref="Poll"/> every frame:
    /// that raises the events and ends the tasks, on the calling thread.
    /// </summary>
    public sealed unsafe partial class World : IDisposable
    {
        private readonly ulong handle;
        private readonly Call calls = new();
        private readonly Dictionary<ulong, IPending> pending = new();
        private readonly TaskCompletionSource<bool> stopped = new();

        /// <summary>Starts a peer of the world with this name. An invitation brings its own name and secret.</summary>
        public World(string name, WorldOptions? options = null)
        {
            options ??= new WorldOptions();
            using var call = calls.Enter();
            var raw = new RawOptions
            {
                Name = call.Text(name),
                Bootstrap = call.Text(options.Bootstrap),
                Listen = call.Text(options.Listen),
                External = call.Text(options.External),
                Secret = call.Text(options.Secret),
                DataDir = call.Text(options.DataFolder),
                Identity = call.Text(options.Identity),
                Profile = call.Text(options.Profile),
                Settings = call.Text(string.Join("\n", options.Settings.Select(it => $"{it.Key}={it.Value}"))),
                Version = options.Version,
                PlaysWith = call.Text(options.PlaysWith),
                Lan = Flag(options.Lan),
                Upnp = Flag(options.Upnp),
                KeepAll = Flag(options.KeepAll),
            };
            Check(palmier_start(&raw, out handle));
            ExitsOnSignal = options.ExitOnSignal;
            OpenWorlds.Add(this);
            Check(palmier_id(handle, out var id));
            Id = id;
        }

        private delegate T Outcome<T>(in RawEvent raw);

        private interface IPending
        {
            void End(in RawEvent raw);

            void Fail(Exception error);
        }

        /// <summary>This peer's id.</summary>
        public PeerId Id { get; }

        /// <summary>This player's key, for <see cref="WorldOptions.Identity"/>. Keep it secret.</summary>
        public string Identity => Has(palmier_identity(handle, out var text)) ? text.ToString() : "";

        /// <summary>The time that all peers share. It is zero until this peer has joined.</summary>
        public TimeSpan Clock => Has(palmier_clock(handle, out ulong time)) ? Time(time) : default;

        /// <summary>
        /// The addresses at which others can reach this peer, as a list for <see cref="WorldOptions.Bootstrap"/>.
        /// </summary>
        public string Addresses => Has(palmier_addresses(handle, out var text)) ? text.ToString() : "";

        /// <summary>
        /// What takes a friend into this world, secret included. It is null until this peer has joined and the router
        /// has answered.
        /// </summary>
        public string? Invitation => Has(palmier_invitation(handle, out var text)) ? text.ToString() : null;

        /// <summary>What has come of <see cref="WorldOptions.Upnp"/>.</summary>
        public PortMapping PortMapping
        {
            get
            {
                Check(palmier_port_mapping(handle, out var raw));
                return new PortMapping(raw.State, raw.Text.ToString());
            }
        }

        private void EndTasks()
        {
            IPending[] open;
            using (calls.Enter())
            {
                open = pending.Values.ToArray();
                pending.Clear();
            }
            foreach (var request in open)
            {
                request.Fail(new PalmierException(ErrorKind.Stopped,
                    "this peer has stopped before the request's end was known"));
            }
            stopped.TrySetResult(true);
        }

        /// <summary>
        /// The caller holds the lock from before the request began, so its end cannot be polled before this.
        /// </summary>
        private Task<T> Begin<T>(ErrorKind status, ulong ticket, Outcome<T> read)
        {
            Check(status);
            var request = new Pending<T>(read);
            pending[ticket] = request;
            return request.Task;
        }

        private Task Begin(ErrorKind status, ulong ticket) => Begin(status, ticket, (in RawEvent _) => true);

        private sealed class Pending<T> : TaskCompletionSource<T>, IPending
        {
            private readonly Outcome<T> read;

            public Pending(Outcome<T> read) => this.read = read;

            public void End(in RawEvent raw)
            {
                T result;
                try
                {
                    result = raw.Status == ErrorKind.None ? read(raw) : throw PalmierException.Of(raw);
                }
                catch (Exception error)
                {
                    Fail(error);
                    return;
                }
                SetResult(result);
            }

            public void Fail(Exception error) => SetException(error);
        }
    }
}
