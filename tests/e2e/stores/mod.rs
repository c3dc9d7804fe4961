//! The store on each of its engines.

mod fleet;
mod postgres;
mod suite;
