//! Palmier as a Bevy plug-in.
