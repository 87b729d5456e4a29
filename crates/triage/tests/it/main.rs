mod gate;
mod investigator;
