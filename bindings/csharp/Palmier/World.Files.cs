#nullable enable
using System.Threading.Tasks;
using static Palmier.Native;

namespace Palmier
{
    public sealed unsafe partial class World
    {
        /// <summary>Lets others fetch these bytes by their hash, for as long as this peer runs.</summary>
        public Task<SharedFile> ShareAsync(byte[] data)
        {
            using var call = calls.Enter();
            return Begin(palmier_share(handle, call.Bytes(data), out ulong ticket), ticket, SharedOf);
        }

        /// <summary>The same for the file at a path, which is read as others ask for it.</summary>
        public Task<SharedFile> ShareFileAsync(string path)
        {
            using var call = calls.Enter();
            return Begin(palmier_share_file(handle, call.Text(path), out ulong ticket), ticket, SharedOf);
        }

        /// <summary>Fetches a file of at most so many bytes into memory.</summary>
        public Task<byte[]> FetchAsync(string hash, ulong most)
        {
            using var call = calls.Enter();
            return Begin(palmier_fetch(handle, call.Text(hash), most, out ulong ticket), ticket,
                (in RawEvent it) => it.Payload);
        }

        /// <summary>Fetches a file to a path, which gets it once it is whole.</summary>
        public Task FetchFileAsync(string hash, string path)
        {
            using var call = calls.Enter();
            return Begin(palmier_fetch_file(handle, call.Text(hash), call.Text(path), out ulong ticket), ticket);
        }

        /// <summary>Stops sharing and fetching a file. What is on the disk stays.</summary>
        public void Unshare(string hash)
        {
            using var call = calls.Enter();
            Check(palmier_unshare(handle, call.Text(hash)));
        }

        private static SharedFile SharedOf(in RawEvent raw) => new(raw.Name.ToString(), raw.Size);
    }
}
