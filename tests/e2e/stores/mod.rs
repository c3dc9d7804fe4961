//! The store on each of its engines.

mod postgres;
mod suite;
