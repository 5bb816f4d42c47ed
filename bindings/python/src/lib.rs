//! The native half of the Python package `palmier`, which wraps it and documents it.
//!
//! No thread of Palmier's ever calls Python, so none can meet an interpreter that is shutting down.

mod arguments;
mod bell;
mod dataclass;
mod errors;
mod events;
mod outcomes;
mod peer;
mod records;
mod simulator;
mod start;
mod value;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        arguments::layer,
        bell::Bell,
        peer::Peer,
        records::Asking,
        simulator::Simulator,
        start::start,
        value::{decode, encode},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
