//! Python values as MessagePack, and back.

use palmier::limits::MAX_DATA;
use pyo3::{
    IntoPyObjectExt,
    exceptions::PyTypeError,
    intern,
    prelude::*,
    types::{PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple},
};
use rmpv::Value;

use crate::{
    dataclass::record,
    errors::{raise, raised},
};

/// The deepest that Palmier reads. Here it bounds the recursion.
const MAX_NESTING: usize = 64;

/// A state, or other data with a structure.
pub(crate) struct Data(pub(crate) Value);

impl FromPyObject<'_, '_> for Data {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Walk::default().value(&object).map(Self)
    }
}

#[derive(Default)]
struct Walk<'py> {
    /// The containers that it is within.
    path: Vec<Bound<'py, PyAny>>,
    /// At most the encoded size. A few lists that share their items can stand for terabytes.
    bytes: usize,
}

impl<'py> Walk<'py> {
    fn value(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Value> {
        self.count(1)?;
        Ok(if object.is_none() {
            Value::Nil
        } else if let Ok(flag) = object.cast::<PyBool>() {
            flag.is_true().into()
        } else if object.is_instance_of::<PyInt>() {
            let whole = object.extract::<i64>().map(Value::from);
            whole
                .or_else(|_| object.extract::<u64>().map(Value::from))
                .map_err(|_| unfit("an integer must be from -2**63 to 2**64 - 1"))?
        } else if let Ok(number) = object.cast::<PyFloat>() {
            number.value().into()
        } else if let Ok(text) = object.cast::<PyString>() {
            let text = text.to_str()?;
            self.count(text.len())?;
            text.into()
        } else if object.is_instance_of::<PyBytes>() || object.is_instance_of::<PyByteArray>() {
            self.count(object.len()?)?;
            Value::Binary(object.extract()?)
        } else {
            self.enter(object)?;
            let value = self.container(object)?;
            self.path.pop();
            value
        })
    }

    fn container(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Value> {
        let py = object.py();
        if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
            let items = object.try_iter()?.map(|item| self.value(&item?));
            items.collect::<PyResult<_>>().map(Value::Array)
        } else if object.is_instance_of::<PyDict>() {
            let items = object.call_method0(intern!(py, "items"))?.try_iter()?;
            self.map(items.map(|item| item?.extract()))
        } else if object.get_type().hasattr(intern!(py, "__dataclass_fields__"))? {
            let fields = py.import("dataclasses")?.call_method1("fields", (object,))?;
            self.map(fields.try_iter()?.map(|field| {
                let name = field?.getattr(intern!(py, "name"))?;
                let value = object.getattr(name.cast::<PyString>()?)?;
                Ok((name, value))
            }))
        } else if let Some(to_list) = object.getattr_opt(intern!(py, "tolist"))? {
            // NumPy's arrays and numbers.
            self.value(&to_list.call0()?)
        } else {
            Err(PyTypeError::new_err(format!(
                "data cannot hold a value of type '{}': use None, bool, int, float, str, bytes, \
                 list, tuple, dict or a dataclass",
                object.get_type().name()?
            )))
        }
    }

    fn map(
        &mut self,
        entries: impl Iterator<Item = PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)>>,
    ) -> PyResult<Value> {
        let entries = entries.map(|entry| {
            let (key, value) = entry?;
            Ok((self.value(&key)?, self.value(&value)?))
        });
        entries.collect::<PyResult<_>>().map(Value::Map)
    }

    fn enter(&mut self, container: &Bound<'py, PyAny>) -> PyResult<()> {
        if self.path.iter().any(|outer| outer.is(container)) {
            return Err(unfit("the data contains itself"));
        }
        if self.path.len() == MAX_NESTING {
            return Err(unfit(&format!("the data is nested more than {MAX_NESTING} deep")));
        }
        self.path.push(container.clone());
        Ok(())
    }

    fn count(&mut self, bytes: usize) -> PyResult<()> {
        self.bytes += bytes;
        if self.bytes <= MAX_DATA {
            return Ok(());
        }
        Err(raise("TooLargeError", format!("the data is too large: the limit is {MAX_DATA} bytes")))
    }
}

fn unfit(why: &str) -> PyErr {
    raise("DataError", why)
}

/// Writes a value as MessagePack, for a message or an object.
#[pyfunction]
pub(crate) fn encode(value: Data) -> PyResult<Vec<u8>> {
    let mut data = Vec::new();
    rmpv::encode::write_value(&mut data, &value.0).map_err(|error| raise("DataError", error))?;
    Ok(data)
}

/// Reads MessagePack, or raises `DataError`.
#[pyfunction]
pub(crate) fn decode<'py>(py: Python<'py>, data: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    to_python(py, palmier::decode(data).map_err(raised)?, false)
}

/// Reads what another peer has sent, which may be anything.
pub(crate) fn received<'py>(py: Python<'py>, data: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    decode(py, data).or_else(|error| record!(py, "Unreadable", data, error.value(py).str()?))
}

/// A key must be hashable, so a list in one becomes a tuple.
fn to_python(py: Python<'_>, value: Value, in_key: bool) -> PyResult<Bound<'_, PyAny>> {
    match value {
        Value::Nil => py.None().into_bound_py_any(py),
        Value::Boolean(flag) => flag.into_bound_py_any(py),
        Value::Integer(whole) => match whole.as_i64() {
            Some(signed) => signed.into_bound_py_any(py),
            None => whole.as_u64().into_bound_py_any(py),
        },
        Value::F32(number) => number.into_bound_py_any(py),
        Value::F64(number) => number.into_bound_py_any(py),
        Value::String(text) => match text.as_str() {
            Some(text) => text.into_bound_py_any(py),
            None => text.as_bytes().into_bound_py_any(py),
        },
        Value::Binary(bytes) => bytes.into_bound_py_any(py),
        Value::Array(items) => {
            let items = items.into_iter().map(|item| to_python(py, item, in_key));
            let list = PyList::new(py, items.collect::<PyResult<Vec<_>>>()?)?;
            Ok(if in_key { list.to_tuple().into_any() } else { list.into_any() })
        }
        Value::Map(_) if in_key => Err(unfit("the data has a map as a key")),
        Value::Map(entries) => {
            let dict = PyDict::new(py);
            for (key, value) in entries {
                dict.set_item(to_python(py, key, true)?, to_python(py, value, false)?)?;
            }
            Ok(dict.into_any())
        }
        Value::Ext(kind, _) => Err(unfit(&format!("the data has the extension type {kind}"))),
    }
}
