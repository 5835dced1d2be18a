mod record_file;
