//! Stands in for bindgen 0.59, which rdma-sys asks for and which fails with libclang 16 and later.

pub use current::*;
