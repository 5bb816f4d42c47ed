//! Making the package's dataclasses from Rust.

/// Makes a dataclass from its fields in their order. The class is in `palmier` or in a submodule.
macro_rules! record {
    ($py:ident, $($module:ident::)? $class:literal $(, $field:expr)* $(,)?) => {{
        use pyo3::{sync::PyOnceLock, types::{PyTuple, PyType}};
        static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let fields: &[Bound<'_, PyAny>] =
            &[$(pyo3::IntoPyObjectExt::into_bound_py_any($field, $py)?),*];
        let module = concat!("palmier" $(, ".", stringify!($module))?);
        CLASS.import($py, module, $class)?.call1(PyTuple::new($py, fields)?)
    }};
}
pub(crate) use record;
