//! Runs a module's code, with no imports and within limits. Every peer counts the same fuel, and so
//! comes to the same result.

use bytes::Bytes;
use wasmi::{
    CompilationMode, Config, Engine, Instance, Memory, Module, Store, StoreLimits,
    StoreLimitsBuilder, TypedFunc,
};

use crate::limits::{MAX_DATA, MAX_MODULE_MEMORY, MODULE_FUEL};

const FUEL_A_BYTE: u64 = 100;
/// The largest output, the most entries in the table of functions, and the deepest calls.
const MAX_OUTPUT: usize = 2 * MAX_DATA;
const MAX_TABLE: usize = 65_536;
const MAX_DEPTH: usize = 1024;

pub(super) type Failure = Box<dyn std::error::Error>;

pub(super) struct Sandbox(Module);

/// One start of a module, with its memory.
pub(super) struct Run {
    store: Store<StoreLimits>,
    memory: Memory,
    input: TypedFunc<u32, u32>,
    call: TypedFunc<u32, u64>,
}

impl Sandbox {
    pub(super) fn new(code: &[u8]) -> Result<Self, Failure> {
        let mut config = Config::default();
        // Compiling on demand would cost the first call more fuel than the next.
        config
            .consume_fuel(true)
            .compilation_mode(CompilationMode::Eager)
            .ignore_custom_sections(true);
        config.allow_start_fn(false).set_max_recursion_depth(MAX_DEPTH);
        let module = Module::new(&Engine::new(&config), code)?;
        match module.imports().next() {
            Some(it) => {
                Err(format!("it imports `{}`, and a module has no imports", it.name()).into())
            }
            None => Ok(Self(module.clone())),
        }
    }

    pub(super) fn start(&self) -> Result<Run, Failure> {
        let limits =
            StoreLimitsBuilder::new().memory_size(MAX_MODULE_MEMORY).table_elements(MAX_TABLE);
        let mut store = Store::new(
            self.0.engine(),
            limits.memories(1).tables(1).trap_on_grow_failure(true).build(),
        );
        store.limiter(|limits| limits);
        store.set_fuel(MODULE_FUEL)?;
        let instance = Instance::new(&mut store, &self.0, &[])?;
        let memory = instance.get_memory(&store, "memory").ok_or("it exports no memory")?;
        let lacks = |_| "it lacks the functions that `palmier_module::export!` makes";
        let input = instance.get_typed_func(&store, "palmier_input").map_err(lacks)?;
        let call = instance.get_typed_func(&store, "palmier_call").map_err(lacks)?;
        Ok(Run { store, memory, input, call })
    }
}

impl Run {
    pub(super) fn call(&mut self, part: u32, input: &[u8]) -> Result<Bytes, Failure> {
        let Self { store, memory, .. } = self;
        store.set_fuel(MODULE_FUEL + FUEL_A_BYTE * input.len() as u64)?;
        let address = self.input.call(&mut *store, input.len().try_into()?)?;
        memory.write(&mut *store, address as usize, input)?;
        let output = self.call.call(&mut *store, part)?;
        let (address, length) = ((output >> 32) as usize, output as u32 as usize);
        let output = memory.data(&*store).get(address..).and_then(|rest| rest.get(..length));
        Ok(Bytes::copy_from_slice(
            output.filter(|_| length <= MAX_OUTPUT).ok_or("its answer is too large")?,
        ))
    }
}
