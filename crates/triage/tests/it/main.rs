mod investigator;
