mod corpus;
mod cql;
mod exclusions;
mod queries;
mod render;
mod sigma;
mod spl;
