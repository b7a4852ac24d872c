<abi-corpus version='2.1' soname='libtbe.so.0'>
  <elf-function-symbols>
    <elf-symbol name='tbe_backend_name' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_backward' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_buffer_alloc' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_buffer_free' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_buffer_read' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_buffer_read_only' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_buffer_write' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_describe_table' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_export_rows' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_export_table' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_fallback_reason' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_file_choose_dtypes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_file_close' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_file_convert' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_file_convert_as' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_file_delta' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_file_feature' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_file_load' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_file_map' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_file_map_writable' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_file_open' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_file_save' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_file_save_from' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_file_summary' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_file_table' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_file_verify' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_forward' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_fused_step' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_fused_workspace_bytes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_gradient_bytes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_gradient_norms' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_gradient_norms_with_weights' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_import_rows' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_import_table' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_init_normal' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_init_uniform' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_last_error' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_layout_create' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_layout_destroy' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_layout_device' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_locate_feature' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_locate_table' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_output_width' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_pool_create' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_pool_destroy' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_pool_num_threads' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_pool_run' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_read_faults' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_row_bytes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_size_optimizer' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_size_sparse_gradient' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_step' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_version' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_weights_bytes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_workspace_bytes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='tbe_zero_gradient_rows' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-function-symbols>
  <elf-variable-symbols>
    <elf-symbol name='type_tbe_algorithm' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_bad_id_policy' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_batch' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_buffer' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_const_matrix' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_context' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_device' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_dtype' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_feature' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_file' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_gradient_mode' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_gradients' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_layout' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_layout_spec' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_matrix' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_micro_batch' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_norms' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_open_options' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_optimizer' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_packed_tables' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_packing' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_parallel_for_fn' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_pool' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_pooling' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_progress_fn' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_report' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_rounding' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_rows_fn' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_save_options' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_sparse_gradient' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_sparse_start' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_status' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_table' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_table_settings' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='type_tbe_task_fn' size='8' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-variable-symbols>
  <abi-instr address-size='64' path='stub.c' language='LANG_C11'>
    <type-decl name='char' size-in-bits='8' id='a84c031d'/>
    <type-decl name='double' size-in-bits='64' id='a0eb0f08'/>
    <type-decl name='float' size-in-bits='32' id='a6c45d85'/>
    <type-decl name='int' size-in-bits='32' id='95e97e5e'/>
    <type-decl name='long int' size-in-bits='64' id='95e97e5f'/>
    <class-decl name='tbe_batch' size-in-bits='768' is-struct='yes' visibility='default' id='698cd591'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='reserved' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='ids64' type-id='505bed1a' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='ids32' type-id='1f526493' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='num_ids' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='offsets64' type-id='505bed1a' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='offsets32' type-id='1f526493' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='num_offsets' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='sample_weights' type-id='bc47ccdc' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='num_blocks' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='block_bag_starts' type-id='505bed1a' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='block_output_starts' type-id='505bed1a' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='bag_lengths' type-id='505bed1a' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_buffer' size-in-bits='192' is-struct='yes' visibility='default' id='743f5e15'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='data' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='owner' type-id='28a99a79' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_const_matrix' size-in-bits='256' is-struct='yes' visibility='default' id='407392e2'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='dtype' type-id='d6550ffa' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='data' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='row_stride' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_context' size-in-bits='832' is-struct='yes' visibility='default' id='cd6d0366'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='on_bad_id' type-id='ec637266' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='report' type-id='915d8d49' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='workspace' type-id='33878e84' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='pool' type-id='f48f6505' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='parallel_for' type-id='3e5033d2' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='parallel_for_user' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='num_threads' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='stream' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='fault_record' type-id='33878e84' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_feature' size-in-bits='128' is-struct='yes' visibility='default' id='f1b2b363'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='pooling' type-id='e42825d0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='table' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_gradients' size-in-bits='512' is-struct='yes' visibility='default' id='87039190'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='dtype' type-id='d6550ffa' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='tables' type-id='33878e84' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='mode' type-id='e03044ac' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='288'>
        <var-decl name='reserved' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='sample_weights' type-id='361f7a7d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='num_sample_weights' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='sparse' type-id='09256d3f' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_layout_spec' size-in-bits='448' is-struct='yes' visibility='default' id='c8b97d49'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='dtype' type-id='d6550ffa' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='tables' type-id='6a0b9f9c' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='num_tables' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='features' type-id='8ceb80d2' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='num_features' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='device' type-id='5ff206cc' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='352'>
        <var-decl name='device_index' type-id='3ff5601b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='table_names' type-id='13956559' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_matrix' size-in-bits='256' is-struct='yes' visibility='default' id='a29ad4a2'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='dtype' type-id='d6550ffa' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='data' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='bytes' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='row_stride' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_micro_batch' size-in-bits='128' is-struct='yes' visibility='default' id='07668e3a'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='batch' type-id='a792d6f4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='upstream' type-id='70e351e7' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_norms' size-in-bits='64' is-struct='yes' visibility='default' id='137d1dea'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='l2' type-id='a6c45d85' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='largest' type-id='a6c45d85' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_open_options' size-in-bits='320' is-struct='yes' visibility='default' id='c4fe3cea'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='reserved' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='tables' type-id='13956559' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='num_tables' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='packed' type-id='4f8a8e5c' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='num_packed' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_optimizer' size-in-bits='1472' is-struct='yes' visibility='default' id='5ceba196'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='flags' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='algorithm' type-id='23ede777' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='rounding' type-id='c0f4d496' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='seed' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='learning_rate' type-id='a0eb0f08' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='epsilon' type-id='a0eb0f08' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='beta1' type-id='a0eb0f08' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='beta2' type-id='a0eb0f08' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='weight_decay' type-id='a0eb0f08' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='gradient_scale' type-id='bc47ccdc' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='steps' type-id='33878e84' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='momentum' type-id='33878e84' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='960'>
        <var-decl name='squares' type-id='33878e84' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1152'>
        <var-decl name='device_learning_rate' type-id='bc47ccdc' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1216'>
        <var-decl name='skip' type-id='bc47ccdc' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1280'>
        <var-decl name='per_table' type-id='33878e84' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_packed_tables' size-in-bits='192' is-struct='yes' visibility='default' id='acfba679'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='packing' type-id='d1c9b405' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='tables' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='width' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_report' size-in-bits='576' is-struct='yes' visibility='default' id='eacd0961'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='status' type-id='68267a24' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='skipped_ids' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='feature' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='table' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='sample' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='position' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='value' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='valid_min' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='valid_max' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_save_options' size-in-bits='768' is-struct='yes' visibility='default' id='cd9036eb'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='reserved' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='names' type-id='13956559' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='rounding_errors' type-id='361f7a7d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='num_tables' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='progress' type-id='0a06d5a2' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='progress_user' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='non_finite_counts' type-id='cb785ebf' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='dtypes' type-id='cdf34a20' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='relative_errors' type-id='361f7a7d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='context' type-id='4afb4d4d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='base' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='changed_rows' type-id='cb785ebf' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_sparse_gradient' size-in-bits='640' is-struct='yes' visibility='default' id='3bdedd1c'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='reserved' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='starts' type-id='33878e84' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='rows' type-id='33878e84' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='values' type-id='33878e84' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_sparse_start' size-in-bits='128' is-struct='yes' visibility='default' id='4781aa58'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='row' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='value' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_table' size-in-bits='384' is-struct='yes' visibility='default' id='854e9271'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='flags' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='rows' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='width' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='padding_id' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='byte_offset' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='dtype' type-id='d6550ffa' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='352'>
        <var-decl name='reserved' type-id='8f92235e' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tbe_table_settings' size-in-bits='128' is-struct='yes' visibility='default' id='96a4ebef'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='rate_factor' type-id='a0eb0f08' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='weight_decay' type-id='a0eb0f08' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='__int32_t' type-id='95e97e5e' id='33f57a65'/>
    <typedef-decl name='__int64_t' type-id='95e97e5f' id='0c9942d2'/>
    <typedef-decl name='__uint32_t' type-id='f0981eeb' id='62f1140c'/>
    <typedef-decl name='__uint64_t' type-id='f0981eec' id='8910171f'/>
    <typedef-decl name='int32_t' type-id='33f57a65' id='3ff5601b'/>
    <typedef-decl name='int64_t' type-id='0c9942d2' id='9da381c4'/>
    <typedef-decl name='size_t' type-id='f0981eec' id='b59d7dce'/>
    <typedef-decl name='tbe_algorithm' type-id='3ff5601b' id='23ede777'/>
    <typedef-decl name='tbe_bad_id_policy' type-id='3ff5601b' id='ec637266'/>
    <typedef-decl name='tbe_batch' type-id='698cd591' id='d718b7c6'/>
    <typedef-decl name='tbe_buffer' type-id='743f5e15' id='33878e84'/>
    <typedef-decl name='tbe_const_matrix' type-id='407392e2' id='09eee3a7'/>
    <typedef-decl name='tbe_context' type-id='cd6d0366' id='1eb80165'/>
    <typedef-decl name='tbe_device' type-id='3ff5601b' id='5ff206cc'/>
    <typedef-decl name='tbe_dtype' type-id='3ff5601b' id='d6550ffa'/>
    <typedef-decl name='tbe_feature' type-id='f1b2b363' id='38b959bc'/>
    <typedef-decl name='tbe_file' type-id='e6f00cb1' id='934c0a3c'/>
    <typedef-decl name='tbe_gradient_mode' type-id='3ff5601b' id='e03044ac'/>
    <typedef-decl name='tbe_gradients' type-id='87039190' id='5aa68a27'/>
    <typedef-decl name='tbe_layout' type-id='90a8db25' id='dcfe1a44'/>
    <typedef-decl name='tbe_layout_spec' type-id='c8b97d49' id='b52075e2'/>
    <typedef-decl name='tbe_matrix' type-id='a29ad4a2' id='f847a3d7'/>
    <typedef-decl name='tbe_micro_batch' type-id='07668e3a' id='020d04a5'/>
    <typedef-decl name='tbe_norms' type-id='137d1dea' id='fdd24055'/>
    <typedef-decl name='tbe_open_options' type-id='c4fe3cea' id='21a733f3'/>
    <typedef-decl name='tbe_optimizer' type-id='5ceba196' id='eb2c90d1'/>
    <typedef-decl name='tbe_packed_tables' type-id='acfba679' id='a47bf66e'/>
    <typedef-decl name='tbe_packing' type-id='3ff5601b' id='d1c9b405'/>
    <typedef-decl name='tbe_parallel_for_fn' type-id='21094ba1' id='3e5033d2'/>
    <typedef-decl name='tbe_pool' type-id='54fc28b5' id='cef95eb8'/>
    <typedef-decl name='tbe_pooling' type-id='3ff5601b' id='e42825d0'/>
    <typedef-decl name='tbe_progress_fn' type-id='ccb77b5b' id='0a06d5a2'/>
    <typedef-decl name='tbe_report' type-id='eacd0961' id='2cd22640'/>
    <typedef-decl name='tbe_rounding' type-id='3ff5601b' id='c0f4d496'/>
    <typedef-decl name='tbe_rows_fn' type-id='aa814e86' id='14bf0504'/>
    <typedef-decl name='tbe_save_options' type-id='cd9036eb' id='749d1016'/>
    <typedef-decl name='tbe_sparse_gradient' type-id='3bdedd1c' id='578d853f'/>
    <typedef-decl name='tbe_sparse_start' type-id='4781aa58' id='66003c51'/>
    <typedef-decl name='tbe_status' type-id='3ff5601b' id='68267a24'/>
    <typedef-decl name='tbe_table' type-id='854e9271' id='5663364e'/>
    <typedef-decl name='tbe_table_settings' type-id='96a4ebef' id='1d29f90e'/>
    <typedef-decl name='tbe_task_fn' type-id='1ed1e4cd' id='edf6b27c'/>
    <typedef-decl name='uint32_t' type-id='62f1140c' id='8f92235e'/>
    <typedef-decl name='uint64_t' type-id='8910171f' id='9c313c2d'/>
    <type-decl name='unsigned int' size-in-bits='32' id='f0981eeb'/>
    <type-decl name='unsigned long int' size-in-bits='64' id='f0981eec'/>
    <qualified-type-def type-id='a84c031d' const='yes' id='9b45d938'/>
    <pointer-type-def type-id='9b45d938' size-in-bits='64' id='80f4b756'/>
    <qualified-type-def type-id='80f4b756' const='yes' id='b99c00c9'/>
    <pointer-type-def type-id='b99c00c9' size-in-bits='64' id='13956559'/>
    <pointer-type-def type-id='80f4b756' size-in-bits='64' id='7d3cd834'/>
    <qualified-type-def type-id='a6c45d85' const='yes' id='73f3791e'/>
    <pointer-type-def type-id='73f3791e' size-in-bits='64' id='bc47ccdc'/>
    <qualified-type-def type-id='3ff5601b' const='yes' id='922df12b'/>
    <pointer-type-def type-id='922df12b' size-in-bits='64' id='1f526493'/>
    <qualified-type-def type-id='9da381c4' const='yes' id='f07b7694'/>
    <pointer-type-def type-id='f07b7694' size-in-bits='64' id='505bed1a'/>
    <qualified-type-def type-id='d718b7c6' const='yes' id='f7b0f596'/>
    <pointer-type-def type-id='f7b0f596' size-in-bits='64' id='a792d6f4'/>
    <qualified-type-def type-id='09eee3a7' const='yes' id='7727f2f7'/>
    <pointer-type-def type-id='7727f2f7' size-in-bits='64' id='70e351e7'/>
    <qualified-type-def type-id='1eb80165' const='yes' id='329c41b5'/>
    <pointer-type-def type-id='329c41b5' size-in-bits='64' id='4afb4d4d'/>
    <qualified-type-def type-id='d6550ffa' const='yes' id='1d7e614a'/>
    <pointer-type-def type-id='1d7e614a' size-in-bits='64' id='cdf34a20'/>
    <qualified-type-def type-id='38b959bc' const='yes' id='dac6c70c'/>
    <pointer-type-def type-id='dac6c70c' size-in-bits='64' id='8ceb80d2'/>
    <qualified-type-def type-id='934c0a3c' const='yes' id='02839ccc'/>
    <pointer-type-def type-id='02839ccc' size-in-bits='64' id='db2ffe12'/>
    <qualified-type-def type-id='5aa68a27' const='yes' id='d8590037'/>
    <pointer-type-def type-id='d8590037' size-in-bits='64' id='b11b2da7'/>
    <qualified-type-def type-id='dcfe1a44' const='yes' id='88975ef4'/>
    <pointer-type-def type-id='88975ef4' size-in-bits='64' id='e44a577a'/>
    <qualified-type-def type-id='b52075e2' const='yes' id='944f3252'/>
    <pointer-type-def type-id='944f3252' size-in-bits='64' id='f0ac72e8'/>
    <qualified-type-def type-id='f847a3d7' const='yes' id='3ac1f887'/>
    <pointer-type-def type-id='3ac1f887' size-in-bits='64' id='2c5a7857'/>
    <qualified-type-def type-id='020d04a5' const='yes' id='80852e35'/>
    <pointer-type-def type-id='80852e35' size-in-bits='64' id='70a79acd'/>
    <qualified-type-def type-id='21a733f3' const='yes' id='5b341363'/>
    <pointer-type-def type-id='5b341363' size-in-bits='64' id='dbfa5beb'/>
    <qualified-type-def type-id='eb2c90d1' const='yes' id='1ec45401'/>
    <pointer-type-def type-id='1ec45401' size-in-bits='64' id='9a107fb1'/>
    <qualified-type-def type-id='a47bf66e' const='yes' id='c2c4a19e'/>
    <pointer-type-def type-id='c2c4a19e' size-in-bits='64' id='4f8a8e5c'/>
    <qualified-type-def type-id='cef95eb8' const='yes' id='fb8aa0e8'/>
    <pointer-type-def type-id='fb8aa0e8' size-in-bits='64' id='bd3b1166'/>
    <qualified-type-def type-id='749d1016' const='yes' id='7b385466'/>
    <pointer-type-def type-id='7b385466' size-in-bits='64' id='45acb3a4'/>
    <qualified-type-def type-id='578d853f' const='yes' id='1811e10f'/>
    <pointer-type-def type-id='1811e10f' size-in-bits='64' id='09256d3f'/>
    <qualified-type-def type-id='5663364e' const='yes' id='da7f135e'/>
    <pointer-type-def type-id='da7f135e' size-in-bits='64' id='6a0b9f9c'/>
    <pointer-type-def type-id='a6c45d85' size-in-bits='64' id='361f7a7d'/>
    <pointer-type-def type-id='9da381c4' size-in-bits='64' id='cb785ebf'/>
    <pointer-type-def type-id='b59d7dce' size-in-bits='64' id='78c01427'/>
    <pointer-type-def type-id='23ede777' size-in-bits='64' id='68f972aa'/>
    <pointer-type-def type-id='50373ee1' size-in-bits='64' id='28a99a79'/>
    <pointer-type-def type-id='ec637266' size-in-bits='64' id='38a77b79'/>
    <pointer-type-def type-id='d718b7c6' size-in-bits='64' id='e380e869'/>
    <pointer-type-def type-id='33878e84' size-in-bits='64' id='6280e055'/>
    <pointer-type-def type-id='09eee3a7' size-in-bits='64' id='d3559300'/>
    <pointer-type-def type-id='1eb80165' size-in-bits='64' id='018fd4cc'/>
    <pointer-type-def type-id='5ff206cc' size-in-bits='64' id='414670a5'/>
    <pointer-type-def type-id='d6550ffa' size-in-bits='64' id='333bf981'/>
    <pointer-type-def type-id='38b959bc' size-in-bits='64' id='8e9464c3'/>
    <pointer-type-def type-id='934c0a3c' size-in-bits='64' id='8c063b49'/>
    <pointer-type-def type-id='8c063b49' size-in-bits='64' id='d0cf7cd9'/>
    <pointer-type-def type-id='e03044ac' size-in-bits='64' id='880af8af'/>
    <pointer-type-def type-id='5aa68a27' size-in-bits='64' id='f472cca6'/>
    <pointer-type-def type-id='dcfe1a44' size-in-bits='64' id='cf8da835'/>
    <pointer-type-def type-id='cf8da835' size-in-bits='64' id='daffa8cd'/>
    <pointer-type-def type-id='b52075e2' size-in-bits='64' id='0d22e031'/>
    <pointer-type-def type-id='f847a3d7' size-in-bits='64' id='d5800c30'/>
    <pointer-type-def type-id='020d04a5' size-in-bits='64' id='866e54f8'/>
    <pointer-type-def type-id='fdd24055' size-in-bits='64' id='c83f22a8'/>
    <pointer-type-def type-id='21a733f3' size-in-bits='64' id='e73c6958'/>
    <pointer-type-def type-id='eb2c90d1' size-in-bits='64' id='6d3165dc'/>
    <pointer-type-def type-id='a47bf66e' size-in-bits='64' id='81321a91'/>
    <pointer-type-def type-id='d1c9b405' size-in-bits='64' id='7c90cf6c'/>
    <pointer-type-def type-id='3e5033d2' size-in-bits='64' id='5b98b29d'/>
    <pointer-type-def type-id='cef95eb8' size-in-bits='64' id='f48f6505'/>
    <pointer-type-def type-id='f48f6505' size-in-bits='64' id='2cbc48fd'/>
    <pointer-type-def type-id='e42825d0' size-in-bits='64' id='85d27f9b'/>
    <pointer-type-def type-id='0a06d5a2' size-in-bits='64' id='6282dc2d'/>
    <pointer-type-def type-id='2cd22640' size-in-bits='64' id='915d8d49'/>
    <pointer-type-def type-id='c0f4d496' size-in-bits='64' id='14aea673'/>
    <pointer-type-def type-id='14bf0504' size-in-bits='64' id='9b7a5d27'/>
    <pointer-type-def type-id='749d1016' size-in-bits='64' id='ef8bc58b'/>
    <pointer-type-def type-id='578d853f' size-in-bits='64' id='f67e172a'/>
    <pointer-type-def type-id='66003c51' size-in-bits='64' id='5e142e6e'/>
    <pointer-type-def type-id='68267a24' size-in-bits='64' id='786431e1'/>
    <pointer-type-def type-id='5663364e' size-in-bits='64' id='ed3c7bc9'/>
    <pointer-type-def type-id='1d29f90e' size-in-bits='64' id='ae672807'/>
    <pointer-type-def type-id='edf6b27c' size-in-bits='64' id='d91a57eb'/>
    <pointer-type-def type-id='0c319a47' size-in-bits='64' id='ccb77b5b'/>
    <pointer-type-def type-id='a499075c' size-in-bits='64' id='aa814e86'/>
    <pointer-type-def type-id='2922fb19' size-in-bits='64' id='1ed1e4cd'/>
    <pointer-type-def type-id='2cbe96ed' size-in-bits='64' id='21094ba1'/>
    <pointer-type-def type-id='48b5725f' size-in-bits='64' id='eaa32e2f'/>
    <class-decl name='tbe_allocation' is-struct='yes' visibility='default' is-declaration-only='yes' id='50373ee1'/>
    <class-decl name='tbe_file' is-struct='yes' visibility='default' is-declaration-only='yes' id='e6f00cb1'/>
    <class-decl name='tbe_layout' is-struct='yes' visibility='default' is-declaration-only='yes' id='90a8db25'/>
    <class-decl name='tbe_pool' is-struct='yes' visibility='default' is-declaration-only='yes' id='54fc28b5'/>
    <type-decl name='void' id='48b5725f'/>
    <function-decl name='tbe_file_open' mangled-name='tbe_file_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_file_open'>
      <parameter type-id='80f4b756'/>
      <parameter type-id='dbfa5beb'/>
      <parameter type-id='d0cf7cd9'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_file_close' mangled-name='tbe_file_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_file_close'>
      <parameter type-id='8c063b49'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='tbe_file_summary' mangled-name='tbe_file_summary' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_file_summary'>
      <parameter type-id='db2ffe12'/>
      <parameter type-id='cb785ebf'/>
      <parameter type-id='cb785ebf'/>
      <parameter type-id='333bf981'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_file_table' mangled-name='tbe_file_table' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_file_table'>
      <parameter type-id='db2ffe12'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='ed3c7bc9'/>
      <parameter type-id='7d3cd834'/>
      <parameter type-id='333bf981'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_file_feature' mangled-name='tbe_file_feature' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_file_feature'>
      <parameter type-id='db2ffe12'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='8e9464c3'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_file_delta' mangled-name='tbe_file_delta' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_file_delta'>
      <parameter type-id='db2ffe12'/>
      <parameter type-id='7d3cd834'/>
      <parameter type-id='cb785ebf'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_file_verify' mangled-name='tbe_file_verify' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_file_verify'>
      <parameter type-id='db2ffe12'/>
      <parameter type-id='9da381c4'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_file_map' mangled-name='tbe_file_map' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_file_map'>
      <parameter type-id='db2ffe12'/>
      <parameter type-id='f0ac72e8'/>
      <parameter type-id='daffa8cd'/>
      <parameter type-id='6280e055'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_file_map_writable' mangled-name='tbe_file_map_writable' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_file_map_writable'>
      <parameter type-id='db2ffe12'/>
      <parameter type-id='f0ac72e8'/>
      <parameter type-id='daffa8cd'/>
      <parameter type-id='6280e055'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_file_load' mangled-name='tbe_file_load' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_file_load'>
      <parameter type-id='db2ffe12'/>
      <parameter type-id='f0ac72e8'/>
      <parameter type-id='daffa8cd'/>
      <parameter type-id='6280e055'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_file_save' mangled-name='tbe_file_save' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_file_save'>
      <parameter type-id='80f4b756'/>
      <parameter type-id='e44a577a'/>
      <parameter type-id='33878e84'/>
      <parameter type-id='d6550ffa'/>
      <parameter type-id='45acb3a4'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_file_save_from' mangled-name='tbe_file_save_from' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_file_save_from'>
      <parameter type-id='80f4b756'/>
      <parameter type-id='e44a577a'/>
      <parameter type-id='14bf0504'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='d6550ffa'/>
      <parameter type-id='45acb3a4'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_file_convert' mangled-name='tbe_file_convert' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_file_convert'>
      <parameter type-id='80f4b756'/>
      <parameter type-id='db2ffe12'/>
      <parameter type-id='d6550ffa'/>
      <parameter type-id='45acb3a4'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_file_convert_as' mangled-name='tbe_file_convert_as' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_file_convert_as'>
      <parameter type-id='80f4b756'/>
      <parameter type-id='db2ffe12'/>
      <parameter type-id='f0ac72e8'/>
      <parameter type-id='45acb3a4'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_file_choose_dtypes' mangled-name='tbe_file_choose_dtypes' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_file_choose_dtypes'>
      <parameter type-id='db2ffe12'/>
      <parameter type-id='f0ac72e8'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='45acb3a4'/>
      <parameter type-id='333bf981'/>
      <parameter type-id='9da381c4'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_size_optimizer' mangled-name='tbe_size_optimizer' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_size_optimizer'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='6d3165dc'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_step' mangled-name='tbe_step' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_step'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='33878e84'/>
      <parameter type-id='b11b2da7'/>
      <parameter type-id='9a107fb1'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_fused_workspace_bytes' mangled-name='tbe_fused_workspace_bytes' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_fused_workspace_bytes'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='78c01427'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_fused_step' mangled-name='tbe_fused_step' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_fused_step'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='33878e84'/>
      <parameter type-id='70a79acd'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='9a107fb1'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_gradient_norms' mangled-name='tbe_gradient_norms' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_gradient_norms'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='70a79acd'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='bc47ccdc'/>
      <parameter type-id='c83f22a8'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_gradient_norms_with_weights' mangled-name='tbe_gradient_norms_with_weights' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_gradient_norms_with_weights'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='33878e84'/>
      <parameter type-id='70a79acd'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='bc47ccdc'/>
      <parameter type-id='c83f22a8'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_last_error' mangled-name='tbe_last_error' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_last_error'>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='tbe_version' mangled-name='tbe_version' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_version'>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='tbe_row_bytes' mangled-name='tbe_row_bytes' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_row_bytes'>
      <parameter type-id='d6550ffa'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='78c01427'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_layout_create' mangled-name='tbe_layout_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_layout_create'>
      <parameter type-id='f0ac72e8'/>
      <parameter type-id='daffa8cd'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_layout_destroy' mangled-name='tbe_layout_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_layout_destroy'>
      <parameter type-id='cf8da835'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='tbe_backend_name' mangled-name='tbe_backend_name' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_backend_name'>
      <parameter type-id='e44a577a'/>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='tbe_layout_device' mangled-name='tbe_layout_device' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_layout_device'>
      <parameter type-id='e44a577a'/>
      <return type-id='5ff206cc'/>
    </function-decl>
    <function-decl name='tbe_fallback_reason' mangled-name='tbe_fallback_reason' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_fallback_reason'>
      <parameter type-id='e44a577a'/>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='tbe_output_width' mangled-name='tbe_output_width' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_output_width'>
      <parameter type-id='e44a577a'/>
      <return type-id='9da381c4'/>
    </function-decl>
    <function-decl name='tbe_describe_table' mangled-name='tbe_describe_table' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_describe_table'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='ed3c7bc9'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_locate_table' mangled-name='tbe_locate_table' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_locate_table'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='cb785ebf'/>
      <parameter type-id='cb785ebf'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_locate_feature' mangled-name='tbe_locate_feature' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_locate_feature'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='cb785ebf'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_weights_bytes' mangled-name='tbe_weights_bytes' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_weights_bytes'>
      <parameter type-id='e44a577a'/>
      <return type-id='b59d7dce'/>
    </function-decl>
    <function-decl name='tbe_gradient_bytes' mangled-name='tbe_gradient_bytes' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_gradient_bytes'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='d6550ffa'/>
      <parameter type-id='78c01427'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_workspace_bytes' mangled-name='tbe_workspace_bytes' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_workspace_bytes'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='78c01427'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_buffer_alloc' mangled-name='tbe_buffer_alloc' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_buffer_alloc'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='6280e055'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_buffer_read_only' mangled-name='tbe_buffer_read_only' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_buffer_read_only'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='33878e84'/>
    </function-decl>
    <function-decl name='tbe_buffer_free' mangled-name='tbe_buffer_free' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_buffer_free'>
      <parameter type-id='6280e055'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='tbe_pool_create' mangled-name='tbe_pool_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_pool_create'>
      <parameter type-id='9da381c4'/>
      <parameter type-id='2cbc48fd'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_pool_destroy' mangled-name='tbe_pool_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_pool_destroy'>
      <parameter type-id='f48f6505'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='tbe_pool_num_threads' mangled-name='tbe_pool_num_threads' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_pool_num_threads'>
      <parameter type-id='bd3b1166'/>
      <return type-id='9da381c4'/>
    </function-decl>
    <function-decl name='tbe_pool_run' mangled-name='tbe_pool_run' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_pool_run'>
      <parameter type-id='f48f6505'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='edf6b27c'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='tbe_read_faults' mangled-name='tbe_read_faults' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_read_faults'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_buffer_write' mangled-name='tbe_buffer_write' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_buffer_write'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='33878e84'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_buffer_read' mangled-name='tbe_buffer_read' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_buffer_read'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='33878e84'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_init_uniform' mangled-name='tbe_init_uniform' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_init_uniform'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='33878e84'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='9c313c2d'/>
      <parameter type-id='a6c45d85'/>
      <parameter type-id='a6c45d85'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_init_normal' mangled-name='tbe_init_normal' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_init_normal'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='33878e84'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='9c313c2d'/>
      <parameter type-id='a6c45d85'/>
      <parameter type-id='a6c45d85'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_import_table' mangled-name='tbe_import_table' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_import_table'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='33878e84'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='70e351e7'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_export_table' mangled-name='tbe_export_table' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_export_table'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='33878e84'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='2c5a7857'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_import_rows' mangled-name='tbe_import_rows' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_import_rows'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='33878e84'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='70e351e7'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_export_rows' mangled-name='tbe_export_rows' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_export_rows'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='33878e84'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='2c5a7857'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_forward' mangled-name='tbe_forward' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_forward'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='33878e84'/>
      <parameter type-id='a792d6f4'/>
      <parameter type-id='2c5a7857'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_size_sparse_gradient' mangled-name='tbe_size_sparse_gradient' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_size_sparse_gradient'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='f67e172a'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_backward' mangled-name='tbe_backward' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_backward'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='33878e84'/>
      <parameter type-id='a792d6f4'/>
      <parameter type-id='70e351e7'/>
      <parameter type-id='b11b2da7'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <function-decl name='tbe_zero_gradient_rows' mangled-name='tbe_zero_gradient_rows' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='tbe_zero_gradient_rows'>
      <parameter type-id='e44a577a'/>
      <parameter type-id='a792d6f4'/>
      <parameter type-id='b11b2da7'/>
      <parameter type-id='4afb4d4d'/>
      <return type-id='68267a24'/>
    </function-decl>
    <var-decl name='type_tbe_file' type-id='8c063b49' mangled-name='type_tbe_file' visibility='default' elf-symbol-id='type_tbe_file'/>
    <var-decl name='type_tbe_packing' type-id='7c90cf6c' mangled-name='type_tbe_packing' visibility='default' elf-symbol-id='type_tbe_packing'/>
    <var-decl name='type_tbe_packed_tables' type-id='81321a91' mangled-name='type_tbe_packed_tables' visibility='default' elf-symbol-id='type_tbe_packed_tables'/>
    <var-decl name='type_tbe_open_options' type-id='e73c6958' mangled-name='type_tbe_open_options' visibility='default' elf-symbol-id='type_tbe_open_options'/>
    <var-decl name='type_tbe_progress_fn' type-id='6282dc2d' mangled-name='type_tbe_progress_fn' visibility='default' elf-symbol-id='type_tbe_progress_fn'/>
    <var-decl name='type_tbe_save_options' type-id='ef8bc58b' mangled-name='type_tbe_save_options' visibility='default' elf-symbol-id='type_tbe_save_options'/>
    <var-decl name='type_tbe_rows_fn' type-id='9b7a5d27' mangled-name='type_tbe_rows_fn' visibility='default' elf-symbol-id='type_tbe_rows_fn'/>
    <var-decl name='type_tbe_algorithm' type-id='68f972aa' mangled-name='type_tbe_algorithm' visibility='default' elf-symbol-id='type_tbe_algorithm'/>
    <var-decl name='type_tbe_rounding' type-id='14aea673' mangled-name='type_tbe_rounding' visibility='default' elf-symbol-id='type_tbe_rounding'/>
    <var-decl name='type_tbe_table_settings' type-id='ae672807' mangled-name='type_tbe_table_settings' visibility='default' elf-symbol-id='type_tbe_table_settings'/>
    <var-decl name='type_tbe_optimizer' type-id='6d3165dc' mangled-name='type_tbe_optimizer' visibility='default' elf-symbol-id='type_tbe_optimizer'/>
    <var-decl name='type_tbe_micro_batch' type-id='866e54f8' mangled-name='type_tbe_micro_batch' visibility='default' elf-symbol-id='type_tbe_micro_batch'/>
    <var-decl name='type_tbe_norms' type-id='c83f22a8' mangled-name='type_tbe_norms' visibility='default' elf-symbol-id='type_tbe_norms'/>
    <var-decl name='type_tbe_status' type-id='786431e1' mangled-name='type_tbe_status' visibility='default' elf-symbol-id='type_tbe_status'/>
    <var-decl name='type_tbe_dtype' type-id='333bf981' mangled-name='type_tbe_dtype' visibility='default' elf-symbol-id='type_tbe_dtype'/>
    <var-decl name='type_tbe_pooling' type-id='85d27f9b' mangled-name='type_tbe_pooling' visibility='default' elf-symbol-id='type_tbe_pooling'/>
    <var-decl name='type_tbe_device' type-id='414670a5' mangled-name='type_tbe_device' visibility='default' elf-symbol-id='type_tbe_device'/>
    <var-decl name='type_tbe_table' type-id='ed3c7bc9' mangled-name='type_tbe_table' visibility='default' elf-symbol-id='type_tbe_table'/>
    <var-decl name='type_tbe_feature' type-id='8e9464c3' mangled-name='type_tbe_feature' visibility='default' elf-symbol-id='type_tbe_feature'/>
    <var-decl name='type_tbe_layout_spec' type-id='0d22e031' mangled-name='type_tbe_layout_spec' visibility='default' elf-symbol-id='type_tbe_layout_spec'/>
    <var-decl name='type_tbe_layout' type-id='cf8da835' mangled-name='type_tbe_layout' visibility='default' elf-symbol-id='type_tbe_layout'/>
    <var-decl name='type_tbe_buffer' type-id='6280e055' mangled-name='type_tbe_buffer' visibility='default' elf-symbol-id='type_tbe_buffer'/>
    <var-decl name='type_tbe_matrix' type-id='d5800c30' mangled-name='type_tbe_matrix' visibility='default' elf-symbol-id='type_tbe_matrix'/>
    <var-decl name='type_tbe_const_matrix' type-id='d3559300' mangled-name='type_tbe_const_matrix' visibility='default' elf-symbol-id='type_tbe_const_matrix'/>
    <var-decl name='type_tbe_task_fn' type-id='d91a57eb' mangled-name='type_tbe_task_fn' visibility='default' elf-symbol-id='type_tbe_task_fn'/>
    <var-decl name='type_tbe_parallel_for_fn' type-id='5b98b29d' mangled-name='type_tbe_parallel_for_fn' visibility='default' elf-symbol-id='type_tbe_parallel_for_fn'/>
    <var-decl name='type_tbe_pool' type-id='f48f6505' mangled-name='type_tbe_pool' visibility='default' elf-symbol-id='type_tbe_pool'/>
    <var-decl name='type_tbe_bad_id_policy' type-id='38a77b79' mangled-name='type_tbe_bad_id_policy' visibility='default' elf-symbol-id='type_tbe_bad_id_policy'/>
    <var-decl name='type_tbe_report' type-id='915d8d49' mangled-name='type_tbe_report' visibility='default' elf-symbol-id='type_tbe_report'/>
    <var-decl name='type_tbe_context' type-id='018fd4cc' mangled-name='type_tbe_context' visibility='default' elf-symbol-id='type_tbe_context'/>
    <var-decl name='type_tbe_batch' type-id='e380e869' mangled-name='type_tbe_batch' visibility='default' elf-symbol-id='type_tbe_batch'/>
    <var-decl name='type_tbe_gradient_mode' type-id='880af8af' mangled-name='type_tbe_gradient_mode' visibility='default' elf-symbol-id='type_tbe_gradient_mode'/>
    <var-decl name='type_tbe_sparse_start' type-id='5e142e6e' mangled-name='type_tbe_sparse_start' visibility='default' elf-symbol-id='type_tbe_sparse_start'/>
    <var-decl name='type_tbe_sparse_gradient' type-id='f67e172a' mangled-name='type_tbe_sparse_gradient' visibility='default' elf-symbol-id='type_tbe_sparse_gradient'/>
    <var-decl name='type_tbe_gradients' type-id='f472cca6' mangled-name='type_tbe_gradients' visibility='default' elf-symbol-id='type_tbe_gradients'/>
    <function-type size-in-bits='64' id='0c319a47'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='9da381c4'/>
      <return type-id='3ff5601b'/>
    </function-type>
    <function-type size-in-bits='64' id='a499075c'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='3ff5601b'/>
    </function-type>
    <function-type size-in-bits='64' id='2922fb19'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='9da381c4'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='2cbe96ed'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='edf6b27c'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='48b5725f'/>
    </function-type>
  </abi-instr>
</abi-corpus>
