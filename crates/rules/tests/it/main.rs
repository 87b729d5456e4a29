mod corpus;
mod cql;
mod exclusions;
mod queries;
mod spl;
