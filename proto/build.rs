//! Compiles the `.proto` files with `protox`, so that nobody needs `protoc`, and describes their
//! messages to `src/bounded.rs`.

use std::{env, error::Error, fs, path::Path};

use heck::{ToSnakeCase, ToUpperCamelCase};
use protox::prost_reflect::{DescriptorPool, FieldDescriptor, Kind, MessageDescriptor};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let entries = fs::read_dir("proto")?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|it| it == "proto"));
    paths.sort();
    let files = protox::compile(paths, ["proto"])?;
    let pool = DescriptorPool::from_file_descriptor_set(files.clone())?;
    let layouts = String::from_iter(pool.all_messages().map(|message| layout(&message)));
    fs::write(Path::new(&env::var("OUT_DIR")?).join("layouts.rs"), layouts)?;
    prost_build::Config::new().bytes(["."]).compile_fds(files)?;
    Ok(())
}

fn layout(message: &MessageDescriptor) -> String {
    let arm = |field: FieldDescriptor| Some(format!("{} => {},", field.number(), cost(&field)?));
    format!("layout!({}; {});\n", path(message), String::from_iter(message.fields().flat_map(arm)))
}

/// The `Field` of one that may take more room in memory than on the wire.
fn cost(field: &FieldDescriptor) -> Option<String> {
    Some(match (field.kind(), field.is_list()) {
        (Kind::Message(it), list) => format!("Field::message::<{}>({list})", path(&it)),
        (_, false) => return None,
        (Kind::Bytes | Kind::String, _) => "Field::Texts".into(),
        (Kind::Double | Kind::Fixed64 | Kind::Sfixed64, _) => "Field::Numbers(8)".into(),
        (Kind::Float | Kind::Fixed32 | Kind::Sfixed32, _) => "Field::Numbers(4)".into(),
        _ => "Field::Numbers(1)".into(),
    })
}

/// Where prost puts a message. The package `palmier.x` is the module `x` of this crate.
fn path(message: &MessageDescriptor) -> String {
    let scopes = message.full_name().split('.').skip(1);
    let mut modules = Vec::from_iter(scopes.map(|scope| format!("r#{}", scope.to_snake_case())));
    modules.pop();
    format!("crate::{}::{}", modules.join("::"), message.name().to_upper_camel_case())
}
