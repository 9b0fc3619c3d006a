//! Turns definitions into C: cbindgen writes it, and the rest mends what cbindgen cannot say.

use crate::source::Definition;
use crate::{Api, ROOT, Result};
use quote::{ToTokens, format_ident, quote};
use regex_lite::{Captures, Regex};
use std::fs;
use syn::{Expr, Item, ItemConst, Lit};

/// Slots of the table that no exported function of that name stands for.
const NOT_EXPORTED: [&str; 3] = ["ia_open", "ia_ha_related", "handle_extendedop"];
/// Functions that the registry answers, and so have no macro that goes through the table.
const NOT_REDIRECTED: [&str; 3] = ["ia_open", "ia_openv", "ia_close"];

fn text(tokens: &impl ToTokens) -> String {
    tokens.to_token_stream().to_string()
}

fn cbindgen(rust: &str, types: Vec<String>) -> Result<String> {
    let mut config = cbindgen::Config::from_file(format!("{ROOT}/cbindgen.toml"))?;
    config.export.include = types;
    let file = std::env::temp_dir().join(format!("dapl-headers-{}.rs", std::process::id()));
    fs::write(&file, rust)?;
    let bindings = cbindgen::Builder::new()
        .with_config(config)
        .with_src(&file)
        .generate();
    fs::remove_file(&file)?;
    let mut c = Vec::new();
    bindings?.write(&mut c);
    Ok(String::from_utf8(c)?)
}

/// The C text of constants. cbindgen would write every number as a decimal `int`, so it is given
/// `VALUE_N` in their place.
#[derive(Default)]
struct Values(Vec<String>);

impl Values {
    fn placeholder(&mut self, constant: &ItemConst) -> syn::Ident {
        let kind = text(&constant.ty);
        self.0.push(match &*constant.expr {
            Expr::Lit(literal) if matches!(literal.lit, Lit::CStr(_)) => {
                text(literal)[1..].to_owned()
            }
            Expr::Lit(number) => match text(number).replace('_', "") {
                number if kind.ends_with("_ATTR_MASK") || kind == "DAT_EP_PARAM_MASK" => {
                    format!("UINT64_C({number})")
                }
                number => number,
            },
            // The only calls make handles out of nothing or of a number.
            Expr::Call(call) => format!(
                "(({kind}){})",
                call.args.first().map_or("NULL".into(), text)
            ),
            Expr::Path(name) => text(name),
            other => format!("({})", text(other).replace("- ", "-")),
        });
        format_ident!("VALUE_{}", self.0.len() - 1)
    }
}

fn number_of(constant: &ItemConst) -> Option<u64> {
    match &*constant.expr {
        Expr::Lit(syn::ExprLit {
            lit: Lit::Int(number),
            ..
        }) => number.base10_parse().ok(),
        _ => None,
    }
}

/// Constants and types. An alias of `c_enum` and its literal constants become one C enum.
pub fn declarations(definitions: &[&Definition], api: Api) -> Result<String> {
    let constants = definitions
        .iter()
        .filter_map(|definition| match &definition.item {
            Item::Const(constant) => Some(constant),
            _ => None,
        });
    let (mut rust, mut types, mut values) = (quote!(), Vec::new(), Values::default());
    for definition in definitions {
        match &definition.item {
            Item::Const(_) => continue,
            Item::Type(alias) if text(&alias.ty) == "c_enum" => {
                let is_member =
                    |c: &&ItemConst| text(&c.ty) == definition.name && number_of(c).is_some();
                let mut members: Vec<_> = constants.clone().filter(is_member).collect();
                members.sort_by_key(|member| number_of(member));
                let numbers: Vec<_> = members
                    .iter()
                    .map(|member| values.placeholder(member))
                    .collect();
                let (docs, name, members) =
                    (&alias.attrs, &alias.ident, members.iter().map(|m| &m.ident));
                rust.extend(
                    quote!(#(#docs)* #[repr(C)] pub enum #name { #(#members = #numbers),* }),
                );
            }
            item => item.to_tokens(&mut rust),
        }
        types.push(definition.name.clone());
    }
    let enums = rust.to_string();
    for constant in constants {
        let kind = text(&constant.ty);
        let is_enumerator =
            number_of(constant).is_some() && enums.contains(&format!("enum {kind} "));
        if !is_enumerator {
            let (docs, name, value) = (
                &constant.attrs,
                &constant.ident,
                values.placeholder(constant),
            );
            rust.extend(quote!(#(#docs)* pub const #name: u32 = #value;));
        }
    }
    let c = cbindgen(&rust.to_string(), types)?;
    let c = replace(&c, r"\bVALUE_(\d+)", |found| {
        values.0[found[1].parse::<usize>().unwrap()].clone()
    });
    Ok(tidy(&with_tags(&with_nameless_unions(&c), api)))
}

fn replace(text: &str, pattern: &str, with: impl FnMut(&Captures) -> String) -> String {
    let pattern = Regex::new(pattern).expect("the patterns are constants");
    pattern.replace_all(text, with).into_owned()
}

/// A union with a lower-case name has none in C, and is written where it is used.
fn with_nameless_unions(c: &str) -> String {
    let mut bodies = std::collections::HashMap::new();
    let c = replace(
        c,
        r"/\*\n.*\n \*/\ntypedef union (dat_\w+) (\{[^}]*\}) \w+;\n",
        |found| {
            bodies.insert(found[1].to_owned(), found[2].replace('\n', "\n    "));
            String::new()
        },
    );
    replace(&c, r"union (dat_\w+) (\w+);", |found| match &found[2] {
        "anonymous" => format!("__extension__ union {};", bodies[&found[1]]),
        member => format!("union {} {member};", bodies[&found[1]]),
    })
}

/// Gives each type the tag that programs know it by, and calls it by its typedef elsewhere.
fn with_tags(c: &str, api: Api) -> String {
    replace(c, r"(struct|union|enum) (DAT_\w+)( \{)?", |found| {
        let tag = match (api, &found[2]) {
            _ if found.get(3).is_none() => return found[2].to_owned(),
            (Api::Dat1, "DAT_EVD_ASYNC_ERROR_REASON") => "ep_evd_error_reason",
            (Api::Dat1, "DAT_SRQ_ASYNC_ERROR_REASON") => "ep_srq_error_reason",
            (_, name) if name.ends_with("_ASYNC_ERROR_REASON") => &name["DAT_".len()..],
            (_, name) => name,
        };
        format!("{} {} {{", &found[1], tag.to_lowercase())
    })
}

/// Makes it C89, and closes up the layout.
fn tidy(c: &str) -> String {
    let c = c
        .replace(",\n}", "\n}")
        .replace(
            "typedef unsigned long long",
            "__extension__ typedef unsigned long long",
        )
        .replace("void *ah;", "struct ibv_ah *ah;")
        .replace('`', "");
    // ISO C keeps enumerators within `int`.
    let c = replace(&c, r"typedef enum \w+ \{[^}]*0xFFFF0000", |found| {
        format!("__extension__ {}", &found[0])
    });
    let c = replace(&c, r"/\*\n (.*)\n \*/", |found| {
        format!("/* {} */", &found[1])
    });
    let c = replace(&c, r"\n\n(#define|typedef [^{\n]*;)", |found| {
        format!("\n{}", &found[1])
    });
    replace(&c, r"\n{3,}", |_| "\n\n".into())
}

/// The name of each slot, such as `ep_free`, with its function's parameters.
fn slots<'a>(functions: &[&'a Definition]) -> Vec<(String, &'a syn::TypeBareFn)> {
    let signature = |definition: &'a Definition| {
        let Item::Type(alias) = &definition.item else {
            return None;
        };
        let syn::Type::Path(option) = &*alias.ty else {
            return None;
        };
        let syn::PathArguments::AngleBracketed(inner) = &option.path.segments[0].arguments else {
            return None;
        };
        let syn::GenericArgument::Type(syn::Type::BareFn(function)) = &inner.args[0] else {
            return None;
        };
        let name = definition
            .name
            .strip_prefix("DAT_")?
            .strip_suffix("_FUNC")?;
        Some((name.to_lowercase(), function))
    };
    functions
        .iter()
        .map(|d| signature(d).expect("a *_FUNC is an optional function"))
        .collect()
}

pub fn prototypes(functions: &[&Definition]) -> Result<String> {
    let mut rust = quote!();
    for (name, function) in slots(functions) {
        if !NOT_EXPORTED.contains(&name.as_str()) {
            let (name, inputs) = (format_ident!("dat_{name}"), &function.inputs);
            rust.extend(quote!(#[no_mangle] pub extern "C" fn #name(#inputs) -> DAT_RETURN {}));
        }
    }
    cbindgen(&rust.to_string(), Vec::new())
}

/// The macros that call through a handle's table.
pub fn redirections(functions: &[&Definition]) -> String {
    let mut c = String::new();
    for (name, function) in slots(functions) {
        if NOT_REDIRECTED.contains(&name.as_str()) {
            continue;
        }
        let inputs = function
            .inputs
            .iter()
            .filter_map(|input| input.name.as_ref());
        let names: Vec<_> = inputs.map(|(name, _)| name.to_string()).collect();
        c += &format!(
            "\n#define DAT_{}({}) \\\n    (*DAT_HANDLE_TO_PROVIDER({})->{name}_func)( \\\n        ({}))\n",
            name.to_uppercase(),
            names.join(", "),
            names[0],
            names.join("), ("),
        );
    }
    c
}
