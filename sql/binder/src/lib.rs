//! Binds syntax trees to typed logical plans.
