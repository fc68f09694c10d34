<mujoco model="chair">
  <default>
    <default class="chair_red"><geom rgba="0.8 0.13 0.11 1"/></default>
    <default class="chair_brown"><geom rgba="0.52 0.31 0.14 1"/></default>
    <default class="chair_yellow"><geom rgba="0.95 0.78 0.12 1"/></default>
    <default class="chair_white"><geom rgba="0.93 0.92 0.88 1"/></default>
    <default class="chair_blue"><geom rgba="0.14 0.32 0.78 1"/></default>
  </default>
  <worldbody>
    <body name="chair">
      <!-- Seat and legs -->
      <geom class="chair_red" type="box" pos="0 0 0.23" size="0.14 0.145 0.016"/>
      <geom class="chair_brown" type="box" pos="0.115 0.12 0.11" size="0.017 0.017 0.11"/>
      <geom class="chair_brown" type="box" pos="0.115 -0.12 0.11" size="0.017 0.017 0.11"/>
      <geom class="chair_brown" type="box" pos="-0.115 0.12 0.245" size="0.017 0.017 0.245"/>
      <geom class="chair_brown" type="box" pos="-0.115 -0.12 0.245" size="0.017 0.017 0.245"/>
      <!-- Backrest -->
      <geom class="chair_red" type="box" pos="-0.115 0 0.455" size="0.023 0.15 0.045"/>
      <geom class="chair_red" type="box" pos="-0.115 0 0.34" size="0.011 0.12 0.022"/>
      <!-- Stretchers at different heights -->
      <geom class="chair_yellow" type="box" pos="0 -0.12 0.08" size="0.115 0.011 0.014"/>
      <geom class="chair_white" type="box" pos="0.115 0 0.13" size="0.011 0.12 0.014"/>
      <!-- One armrest, on the left -->
      <geom class="chair_yellow" type="box" pos="0.005 0.125 0.35" size="0.12 0.024 0.012"/>
      <geom class="chair_brown" type="box" pos="0.09 0.12 0.29" size="0.013 0.013 0.055"/>
      <!-- Cushion, turned on the seat -->
      <geom class="chair_blue" type="box" pos="0.02 -0.025 0.26" size="0.08 0.08 0.02" euler="0 0 20"/>
      <!-- Badge in front, towel behind, sock on one leg -->
      <geom class="chair_white" type="cylinder" fromto="-0.1 -0.075 0.455 -0.085 -0.075 0.455" size="0.03"/>
      <geom class="chair_blue" type="box" pos="-0.142 0.06 0.42" size="0.01 0.04 0.07"/>
      <geom class="chair_white" type="box" pos="0.115 -0.12 0.04" size="0.023 0.023 0.025"/>
    </body>
  </worldbody>
</mujoco>
