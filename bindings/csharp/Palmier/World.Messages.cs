#nullable enable
using System.Threading.Tasks;
using static Palmier.Native;

namespace Palmier
{
    public sealed unsafe partial class World
    {
        /// <summary>Joins a group, to get its messages and objects.</summary>
        public Task SubscribeAsync(string group)
        {
            using var call = calls.Enter();
            return Begin(palmier_subscribe(handle, call.Text(group), out ulong ticket), ticket);
        }

        /// <summary>Subscribes, and shows the other visitors an avatar. Entering again changes that.</summary>
        public Task EnterRegionAsync(string group, byte[] avatar)
        {
            using var call = calls.Enter();
            return Begin(palmier_enter_region(handle, call.Text(group), call.Bytes(avatar), out ulong ticket), ticket);
        }

        /// <summary>Leaves a group or a region.</summary>
        public void Unsubscribe(string group)
        {
            using var call = calls.Enter();
            Check(palmier_unsubscribe(handle, call.Text(group)));
        }

        /// <summary>Makes a group private for this peer's later calls, or public again with null.</summary>
        public void SetSecret(string group, string? secret)
        {
            using var call = calls.Enter();
            Check(palmier_set_secret(handle, call.Text(group), call.Text(secret)));
        }

        /// <summary>Sends a message to all other members of a group. It needs no subscription.</summary>
        public void Publish(string group, byte[] data, Delivery delivery = Delivery.Reliable)
        {
            using var call = calls.Enter();
            Check(palmier_publish(handle, call.Text(group), call.Bytes(data), delivery));
        }

        /// <summary>Sends a message to one peer, which gets <see cref="Direct"/>.</summary>
        public void Send(PeerId to, byte[] data, Delivery delivery = Delivery.Reliable)
        {
            using var call = calls.Enter();
            Check(palmier_send(handle, to, call.Bytes(data), delivery));
        }

        /// <summary>Sends a message to the owner of an entity in view, which gets <see cref="Told"/>.</summary>
        public void Tell(Entity entity, byte[] data, Delivery delivery = Delivery.Reliable)
        {
            using var call = calls.Enter();
            Check(palmier_tell(handle, entity, call.Bytes(data), delivery));
        }

        /// <summary>
        /// Asks the owner of an entity, which gets <see cref="Asked"/>. The request has its effect once at most.
        /// </summary>
        public Task<Answer<TAnswer>> AskAsync<TData, TAnswer>(Entity entity, Question<TData, TAnswer> question, TData data)
        {
            using var call = calls.Enter();
            return Begin(palmier_ask(handle, entity, call.Text(question.Name), call.Bytes(MessagePack.Encode(data)),
                question.TimeoutMs, out ulong ticket), ticket, AnswerOf<TAnswer>);
        }

        /// <summary>The same for a peer.</summary>
        public Task<Answer<TAnswer>> AskAsync<TData, TAnswer>(PeerId peer, Question<TData, TAnswer> question, TData data)
        {
            using var call = calls.Enter();
            return Begin(palmier_ask_peer(handle, peer, call.Text(question.Name), call.Bytes(MessagePack.Encode(data)),
                question.TimeoutMs, out ulong ticket), ticket, AnswerOf<TAnswer>);
        }

        /// <summary>
        /// Repeats a request that has failed with <see cref="ErrorKind.Unanswered"/>, which never doubles its effect.
        /// </summary>
        public Task<Answer<TAnswer>> AskAgainAsync<TAnswer>(PalmierException unanswered)
        {
            using var call = calls.Enter();
            return Begin(palmier_ask_again(handle, unanswered.Ticket, out ulong ticket), ticket, AnswerOf<TAnswer>);
        }

        /// <summary>Answers a request. Change its entity first, so that both are saved together.</summary>
        public void Answer<TData, TAnswer>(Question<TData, TAnswer> question, Request request, TAnswer answer)
        {
            using var call = calls.Enter();
            Check(palmier_answer(handle, request.Number, call.Bytes(MessagePack.Encode(answer))));
        }

        /// <summary>Refuses a request, which fails with <see cref="ErrorKind.Refused"/> and this reason.</summary>
        public void Refuse(Request request, string reason)
        {
            using var call = calls.Enter();
            Check(palmier_refuse(handle, request.Number, call.Text(reason)));
        }

        /// <summary>Drops a peer's messages, events, entities and writes.</summary>
        public void Ban(PeerId peer) => Check(palmier_ban(handle, peer));

        /// <summary>Lifts a ban.</summary>
        public void Pardon(PeerId peer) => Check(palmier_pardon(handle, peer));

        private static Answer<T> AnswerOf<T>(in RawEvent raw) =>
            new(MessagePack.Decode<T>(raw.Payload), raw.Provisional != 0);
    }
}
