mod corpus;
mod cql;
mod exclusions;
mod queries;
mod sigma;
mod spl;
