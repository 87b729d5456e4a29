mod correlations;
mod reference;
mod scanning;
mod sigma;
mod source;
