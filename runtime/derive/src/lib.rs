//! Derives of bytemuck's traits that reach them through `spmd`. Bytemuck's own name `::bytemuck`,
//! which a program would have to depend on.

use proc_macro::TokenStream;
use proc_macro_crate::{FoundCrate, crate_name};
use quote::quote;
use syn::{Data, DeriveInput, Error, Path, Type, parse_macro_input, parse_quote};

/// Marks a struct as plain data. It must be `Copy`, `Zeroable`, `#[repr(C)]` and free of padding.
#[proc_macro_derive(Pod, attributes(bytemuck))]
pub fn pod(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    implement(&input, "Pod")
        .and_then(|code| Ok([code, check_layout(&input)?].into_iter().collect()))
        .unwrap_or_else(|error| error.into_compile_error().into())
}

/// Says that a struct may be all zeros, because its fields may.
#[proc_macro_derive(Zeroable, attributes(bytemuck))]
pub fn zeroable(input: TokenStream) -> TokenStream {
    implement(&parse_macro_input!(input as DeriveInput), "Zeroable")
        .unwrap_or_else(|error| error.into_compile_error().into())
}

fn field_types(input: &DeriveInput) -> Result<Vec<&Type>, Error> {
    match &input.data {
        Data::Struct(data) => Ok(data.fields.iter().map(|field| &field.ty).collect()),
        _ => Err(Error::new_spanned(&input.ident, "only a struct can be plain data")),
    }
}

/// The struct has the trait if all of its fields do.
fn implement(input: &DeriveInput, marker: &str) -> Result<TokenStream, Error> {
    let home = match crate_name("spmd") {
        Ok(FoundCrate::Name(name)) => name,
        Ok(FoundCrate::Itself) => "spmd".into(),
        // Some other crate has passed the derive on.
        Err(_) => "bytemuck".into(),
    };
    let marker: Path = syn::parse_str(&format!("::{home}::{marker}"))?;
    let (name, mut generics) = (&input.ident, input.generics.clone());
    let parameters = input.generics.type_params().map(|parameter| &parameter.ident);
    let bounds = &mut generics.make_where_clause().predicates;
    parameters.for_each(|parameter| bounds.push(parse_quote!(#parameter: #marker)));
    field_types(input)?.into_iter().for_each(|field| bounds.push(parse_quote!(#field: #marker)));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    Ok(quote!(unsafe impl #parameters #marker for #name #arguments #bounds {}).into())
}

/// Padding is uninitialised, so it must not be sent.
fn check_layout(input: &DeriveInput) -> Result<TokenStream, Error> {
    let lists = input.attrs.iter().filter(|attribute| attribute.path().is_ident("repr"));
    let lists = lists.flat_map(|attribute| attribute.meta.require_list());
    let hints = Vec::from_iter(lists.map(|list| list.tokens.to_string().replace(' ', ""))).join(",");
    let has = |wanted: &str| hints.split(',').any(|hint| hint == wanted);
    let (name, fields) = (&input.ident, field_types(input)?);
    if has("transparent") || (has("C") && (has("packed") || has("packed(1)"))) {
        return Ok(TokenStream::new());
    }
    if !has("C") || !input.generics.params.is_empty() {
        let message = "plain data needs #[repr(C)], or #[repr(C, packed)] if it is generic";
        return Err(Error::new_spanned(name, message));
    }
    let complaint = format!("{name} has padding. Reorder its fields, or add one that fills the gap.");
    let is_dense = quote!(::core::mem::size_of::<#name>() == 0 #(+ ::core::mem::size_of::<#fields>())*);
    Ok(quote!(
        const _: () = ::core::assert!(#is_dense, #complaint);
    )
    .into())
}
