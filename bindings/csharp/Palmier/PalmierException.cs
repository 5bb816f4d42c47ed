#nullable enable
using System;

namespace Palmier
{
    /// <summary>Why a call or a request has failed. Later versions may add to these.</summary>
    public enum ErrorKind
    {
        /// <summary>It has worked.</summary>
        None,
        /// <summary>There is nothing to give: no event waits, or what was asked for does not exist yet.</summary>
        Empty,
        /// <summary>The world is disposed.</summary>
        Handle,
        /// <summary>A name, a number or a setting is not allowed.</summary>
        Argument,
        /// <summary>Data is not MessagePack, or does not fit the type.</summary>
        Data,
        /// <summary>Something exceeds a limit.</summary>
        TooLarge,
        /// <summary>A socket or the data folder cannot be used, or a setting does not fit.</summary>
        Start,
        /// <summary>The entity is attached, and its parent moves it.</summary>
        Attached,
        /// <summary>This peer has an entity with that name.</summary>
        NameTaken,
        /// <summary>The entity has been despawned, or is another peer's.</summary>
        NoSuchEntity,
        /// <summary>The entity is neither in view nor lately found.</summary>
        UnknownOwner,
        /// <summary>A handover has failed, and the entity is still this peer's.</summary>
        Declined,
        /// <summary>The request is refused, and will never have an effect.</summary>
        Refused,
        /// <summary>The request may or may not have had its effect. Asking again finds out.</summary>
        Unanswered,
        /// <summary>The request is settled, or too old.</summary>
        NoSuchRequest,
        /// <summary>A file cannot be read or written.</summary>
        File,
        /// <summary>Too much is under way. Try again shortly.</summary>
        Busy,
        /// <summary>The object is not at the expected version.</summary>
        Stale,
        /// <summary>A claim cannot be final while this peer is cut off.</summary>
        NotFinal,
        /// <summary>The group, a data folder or this peer's share of a root is full.</summary>
        Full,
        /// <summary>The game's rules do not allow it.</summary>
        Vetoed,
        /// <summary>That is another peer's to change.</summary>
        Forbidden,
        /// <summary>The object is locked by a trade.</summary>
        Locked,
        /// <summary>This peer has not joined yet.</summary>
        NotJoined,
        /// <summary>No answer has come in time. A write may or may not have happened.</summary>
        Unavailable,
        /// <summary>The program has undone the request before it had ended.</summary>
        Cancelled,
        /// <summary>This peer has stopped, for good.</summary>
        Stopped,
        /// <summary>This peer has left with writes unconfirmed, or with objects that nobody has taken from it.</summary>
        Unsaved,
        /// <summary>Any other error. Its message says which.</summary>
        Other,
        /// <summary>Palmier has a bug. Dispose of the world, and please report the message.</summary>
        Panic,
    }

    /// <summary>A call or a request has failed. A call that throws has sent and changed nothing.</summary>
    public class PalmierException : Exception
    {
        internal PalmierException(ErrorKind kind, string message) : base(message) => Kind = kind;

        /// <summary>What has gone wrong.</summary>
        public ErrorKind Kind { get; }

        /// <summary>The request, for asking again.</summary>
        internal ulong Ticket { get; private set; }

        internal static PalmierException Of(in RawEvent raw) =>
            raw.Status == ErrorKind.Stale ? new StaleException(raw)
                : new PalmierException(raw.Status, raw.Text.ToString()) { Ticket = raw.Ticket };

        internal static PalmierException BadData(string message) => new(ErrorKind.Data, message);
    }

    /// <summary>A claim has lost: the object is not at the expected version.</summary>
    public sealed class StaleException : PalmierException
    {
        internal StaleException(in RawEvent raw) : base(raw.Status, raw.Text.ToString()) =>
            (Version, Provisional, Write) = (raw.Version, raw.Provisional != 0, (int)raw.Write);

        /// <summary>The object's present version.</summary>
        public ulong Version { get; }

        /// <summary>Whether that is only the word of peers that are cut off.</summary>
        public bool Provisional { get; }

        /// <summary>In a transaction: which write it is, counted from 0.</summary>
        public int Write { get; }
    }
}
